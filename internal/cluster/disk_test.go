//go:build unix

package cluster_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// disk is an ext4 file system in an image, which can hang or lose its power.
type disk struct {
	*site
	image, folder string
}

// lacksDisks says why no disk can be made here.
func lacksDisks() (why string) {
	if _, err := os.Stat("/dev/loop-control"); err != nil || runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return "it needs Linux's loop devices, and root"
	}
	for _, program := range []string{"mkfs.ext4", "mount", "fsfreeze"} {
		if _, err := exec.LookPath(program); err != nil {
			return "it needs " + program
		}
	}
	return ""
}

// giveDisks puts each of these nodes on a disk of its own, before it is started.
func (s *site) giveDisks(names ...string) {
	s.disks = map[string]*disk{}
	for _, name := range names {
		d := &disk{s, s.path(name + ".image"), s.path(name + ".disk")}
		s.must(os.Mkdir(d.folder, 0o700))
		s.execute("mkfs.ext4", "-q", "-T", "largefile", "-J", "size=16", d.image, "4G")
		d.mount()
		s.disks[name] = d
		s.Cleanup(func() {
			s.kill(name)
			s.execute("umount", "--lazy", d.folder)
		})
	}
}

func (s *site) execute(program string, args ...string) {
	s.Helper()
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		s.Fatalf("%s %q: %v: %s", program, args, err, out)
	}
}

func (d *disk) mount() { d.execute("mount", "-o", "loop,noinit_itable", d.image, d.folder) }

// mustBeMounted keeps a fault from reaching the file system that holds the folder.
func (d *disk) mustBeMounted() {
	var own, parent unix.Stat_t
	d.must(unix.Stat(d.folder, &own))
	d.must(unix.Stat(filepath.Dir(d.folder), &parent))
	if own.Dev == parent.Dev {
		d.Fatalf("%s is not a mount point", d.folder)
	}
}

// freeze makes every write wait until thaw.
func (d *disk) freeze() {
	d.mustBeMounted()
	d.execute("fsfreeze", "--freeze", d.folder)
}

func (d *disk) thaw() {
	d.mustBeMounted()
	d.execute("fsfreeze", "--unfreeze", d.folder)
}

// dropUnsynced shuts the file system down without writing anything more, and mounts it again.
func (d *disk) dropUnsynced() {
	const shutdown, noLogFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN
	d.mustBeMounted()
	root, err := os.Open(d.folder)
	d.must(err)
	d.must(unix.IoctlSetPointerInt(int(root.Fd()), shutdown, noLogFlush))
	d.must(root.Close())
	d.eventually("the disk to be free", func() error { return exec.Command("umount", d.folder).Run() })
	d.mount()
}

// cutPower kills the nodes first. A sync that is under way when ext4 shuts down may report success, and a node that was
// still running would then send a confirm.
func (s *site) cutPower(names ...string) {
	s.kill(names...)
	for _, name := range names {
		s.disks[name].dropUnsynced()
	}
}
