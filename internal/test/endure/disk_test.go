package endure

import (
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"modernc.org/sqlite/vfs"

	"github.com/coney/coney/internal/core"
)

const sectorBytes = 512

// disk is an in-memory SQLite VFS. It tracks which writes have been synced, so it can simulate a power cut.
type disk struct {
	// before runs ahead of each "read", "write", "truncate" and "sync", and can fail it.
	before func(operation string) error
	// ignoresSyncs makes a sync do nothing.
	ignoresSyncs bool

	mu      sync.Mutex
	files   map[string]*diskFile
	deleted map[string]*diskFile // since the folder was last synced
}

type diskFile struct {
	disk           *disk
	now, synced    []byte
	unsynced       []change
	inSyncedFolder bool
}

// change is a write or, without bytes, a truncation.
type change struct {
	at    int64
	bytes []byte
}

func (c change) apply(file []byte) []byte {
	if end := int(c.at) + len(c.bytes); end > len(file) {
		file = append(file, make([]byte, end-len(file))...)
	}
	if c.bytes == nil {
		return file[:c.at]
	}
	copy(file[c.at:], c.bytes)
	return file
}

// image is the files that a disk has when it starts, by name.
type image map[string][]byte

func newDisk(from image) *disk {
	d := &disk{files: map[string]*diskFile{}, deleted: map[string]*diskFile{}, before: func(string) error { return nil }}
	for name, bytes := range from {
		d.files[name] = &diskFile{disk: d, now: slices.Clone(bytes), synced: slices.Clone(bytes), inSyncedFolder: true}
	}
	return d
}

// config returns the settings for a broker on this disk. The low size limit makes checkpoints frequent.
func (d *disk) config(t *testing.T) core.Config {
	t.Helper()
	options := core.Config{MaxSize: 8 << 20}
	name, registered, err := vfs.Register(d)
	must(t, err)
	t.Cleanup(func() { must(t, registered.Close()) })
	options.VFS = name
	return options
}

// cut returns what a power cut might leave now. Unsynced changes are dropped, reordered and torn.
func (d *disk) cut(random *rand.Rand) image {
	d.mu.Lock()
	defer d.mu.Unlock()
	all, left := maps.Clone(d.files), image{}
	for _, name := range slices.Sorted(maps.Keys(d.deleted)) {
		if all[name] == nil && random.IntN(2) == 0 {
			all[name] = d.deleted[name]
		}
	}
	luck := []float64{0, 0.5, 0.9, 0.99, 1}[random.IntN(5)]
	for _, name := range slices.Sorted(maps.Keys(all)) {
		f := all[name]
		if !f.inSyncedFolder && random.Float64() >= luck {
			continue
		}
		bytes, changes := slices.Clone(f.synced), slices.Clone(f.unsynced)
		if luck < 1 {
			random.Shuffle(len(changes), func(i, j int) { changes[i], changes[j] = changes[j], changes[i] })
		}
		for _, c := range changes {
			if random.Float64() < luck {
				bytes = c.apply(bytes)
			} else if random.IntN(2) == 0 {
				bytes = c.tear(bytes, random)
			}
		}
		left[name] = bytes
	}
	return left
}

// tear leaves each sector of a write old, new or scrambled.
func (c change) tear(file []byte, random *rand.Rand) []byte {
	for at, rest := c.at, c.bytes; len(rest) > 0; {
		part := slices.Clone(rest[:min(len(rest), sectorBytes-int(at%sectorBytes))])
		fate := random.IntN(3)
		for i := 0; fate == 2 && i < len(part); i++ {
			part[i] = byte(random.Uint32())
		}
		if fate > 0 {
			file = change{at, part}.apply(file)
		}
		at, rest = at+int64(len(part)), rest[len(part):]
	}
	return file
}

// cached returns what a new process would read if the power stayed on.
func (d *disk) cached() image {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := image{}
	for name, f := range d.files {
		all[name] = slices.Clone(f.now)
	}
	return all
}

// afterKill returns the disk as a new process would find it if this one were killed now. Unsynced changes stay
// unsynced.
func (d *disk) afterKill() *disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := newDisk(nil)
	for name, f := range d.files {
		next.files[name] = &diskFile{next, slices.Clone(f.now), slices.Clone(f.synced), slices.Clone(f.unsynced), f.inSyncedFolder}
	}
	return next
}

// save puts the image in a real folder, and returns the database's path.
func (i image) save(t *testing.T) string {
	t.Helper()
	folder := t.TempDir()
	for name, bytes := range i {
		must(t, os.WriteFile(filepath.Join(folder, name), bytes, 0o600))
	}
	path := filepath.Join(folder, "coney.db")
	must(t, os.WriteFile(path+".lock", nil, 0o600))
	return path
}

func (d *disk) FullPathname(name string) (string, error) { return filepath.Base(name), nil }

func (d *disk) Access(name string, _ vfs.AccessFlag) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.files[name] != nil, nil
}

func (d *disk) Open(name string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.files[name] == nil {
		if flags&vfs.OpenCreate == 0 {
			return nil, 0, fs.ErrNotExist
		}
		d.files[name] = &diskFile{disk: d}
	}
	return d.files[name], flags, nil
}

func (d *disk) Delete(name string, syncFolder bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.files[name] == nil {
		return fs.ErrNotExist
	}
	d.deleted[name] = d.files[name]
	delete(d.files, name)
	if syncFolder {
		d.syncFolder()
	}
	return nil
}

func (d *disk) syncFolder() {
	clear(d.deleted)
	for _, f := range d.files {
		f.inSyncedFolder = true
	}
}

func (f *diskFile) Close() error { return nil }

func (f *diskFile) Size() (int64, error) {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return int64(len(f.now)), nil
}

func (f *diskFile) ReadAt(b []byte, at int64) (int, error) {
	if err := f.disk.before("read"); err != nil {
		return 0, err
	}
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if n := copy(b, f.now[min(at, int64(len(f.now))):]); n < len(b) {
		return n, io.EOF
	}
	return len(b), nil
}

func (f *diskFile) WriteAt(b []byte, at int64) (int, error) {
	return len(b), f.change("write", change{at, slices.Clone(b)})
}

func (f *diskFile) Truncate(size int64) error { return f.change("truncate", change{at: size}) }

func (f *diskFile) change(operation string, c change) error {
	if err := f.disk.before(operation); err != nil {
		return err
	}
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	f.now, f.unsynced = c.apply(f.now), append(f.unsynced, c)
	return nil
}

// Sync makes the file's changes durable. If it fails it forgets them, as Linux does: they can still be read, but no
// later sync writes them.
func (f *diskFile) Sync(vfs.SyncFlag) error {
	err := f.disk.before("sync")
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.disk.ignoresSyncs {
		return nil
	}
	if err == nil {
		for _, c := range f.unsynced {
			f.synced = c.apply(f.synced)
		}
		if !f.inSyncedFolder { // SQLite's own VFS syncs the folder with a new file's first sync
			f.disk.syncFolder()
		}
	}
	f.unsynced = nil
	return err
}
