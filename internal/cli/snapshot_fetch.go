package cli

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/message"
)

const (
	// A download asks for partsAhead parts at a time. A broken link loses at most one part that has crossed it.
	partBytes  = 16 << 10
	partsAhead = 32
	// partTimeout is how long one part may take, which lets a link of 2,400 bits a second work.
	partTimeout = 2 * time.Minute
	// reconnectTimeout is how long a download tries to reach the broker again.
	reconnectTimeout = 30 * time.Second
	// mostBusySeconds is how long a download waits for a broker that is busy with other snapshots.
	mostBusySeconds = 60
	// mostFruitlessLinks is how many links in a row may break before they bring a new byte.
	mostFruitlessLinks = 10
	// checksumInName is how many digits of the checksum a partial file's name has.
	checksumInName = 16
)

// download fetches a snapshot from a broker, always compressed. The bytes so far are in a file named
// OUT.NAME.CHECKSUM.partial, where NAME is the snapshot's name on the broker. A later command goes on from that file.
type download struct {
	c       *cli.Context
	target  snapshot.Target
	options []option.Pair
	name    string
	// prefix is the path of the partial file up to the name.
	prefix string

	partial  *os.File // nil until the broker has said what the snapshot is
	have     int64    // the bytes in partial
	checksum string
	result   snapshot.Result
	progress *progress
	// furthest is the most that have has been, and fruitless counts the links since it rose.
	furthest  int64
	fruitless int
}

func fetchSnapshot(c *cli.Context, far *url.URL, target snapshot.Target, options snapshot.Options) (_ snapshot.Result, err error) {
	staysCompressed := options.Zstd
	options.Zstd = true
	d := &download{c: c, target: target, options: option.Pairs(options), name: rand.Text()[:12], prefix: target.Path + ".", progress: newProgress(c, "")}
	if target.Path == toStandardOutput {
		folder, err := os.MkdirTemp("", "coney-snapshot-")
		if err != nil {
			return d.result, err
		}
		defer portable.RemoveAll(folder) //nolint:errcheck // The snapshot is out, or has failed for another reason.
		d.prefix = filepath.Join(folder, "snapshot.")
	} else if err := target.Check(""); err != nil {
		return d.result, err
	} else if err := d.findPartial(); err != nil {
		return d.result, target.Explain(err)
	}
	defer func() {
		if d.partial != nil {
			_ = d.partial.Close() // it may be closed already, and is synced if it has become the target
		}
	}()
	err = throughNetwork(c, far, access{reconnect: reconnectTimeout}, d.run)
	d.progress.clear()
	if err != nil && d.have > 0 && target.Path != toStandardOutput {
		return d.result, fmt.Errorf("%w; %s have arrived, and the same command goes on from there", err, humanize.IBytes(uint64(d.have)))
	} else if err != nil {
		return d.result, errors.Join(err, d.removePartial())
	}
	err = d.finish(staysCompressed)
	return d.result, err
}

var partialSuffix = regexp.MustCompile(`^([A-Z2-7]{12})\.([0-9a-f]{16})\.partial$`)

// findPartial opens the file that an earlier download to the same target has left, if there is one.
func (d *download) findPartial() error {
	folder, start := filepath.Split(d.prefix)
	entries, err := os.ReadDir(filepath.Clean(folder))
	for _, entry := range entries {
		rest, isOfTarget := strings.CutPrefix(entry.Name(), start)
		found := partialSuffix.FindStringSubmatch(rest)
		if !isOfTarget || found == nil || !entry.Type().IsRegular() {
			continue
		}
		d.name, d.checksum = found[1], found[2]
		if d.partial, err = os.OpenFile(d.prefix+rest, os.O_RDWR, 0); err == nil {
			d.have, err = d.partial.Seek(0, io.SeekEnd)
		}
		break
	}
	return err
}

// explain names the place that the user can act on in an error about the partial file.
func (d *download) explain(err error) error {
	if err != nil && d.target.Path == toStandardOutput {
		return fmt.Errorf("a download to standard output needs room in the temporary folder: %w", err)
	}
	return d.target.Explain(err)
}

func (d *download) removePartial() error {
	if d.partial == nil {
		return nil
	}
	file := d.partial
	d.partial, d.have = nil, 0
	_ = file.Close() // its content is no longer needed
	return os.Remove(file.Name())
}

// run continues the download on a new link.
func (d *download) run(l *link) error {
	err := d.describe(l)
	if err == nil {
		err = d.receive(l)
	}
	if err == nil {
		_, _ = l.ask(d.c.Context, request("DELETE-SNAPSHOT", d.name), true) // otherwise it expires
	}
	if d.fruitless++; d.have > d.furthest {
		d.furthest, d.fruitless = d.have, 0
	}
	if errors.Is(err, proto.ErrLost) && d.fruitless >= mostFruitlessLinks {
		return fmt.Errorf("the connection broke %d times in a row before a part of the snapshot had arrived", d.fruitless)
	}
	return err
}

// describe waits until the broker has made the snapshot.
func (d *download) describe(l *link) error {
	ask := request("SNAPSHOT", d.name)
	for _, pair := range d.options {
		if values := jsonx.Raw(pair.Text); pair.Literal && values.IsArray() {
			for value := range values.Elements() {
				ask.Options = append(ask.Options, option.Pair{Name: pair.Name, Text: value.Text()})
			}
		} else {
			ask.Options = append(ask.Options, pair)
		}
	}
	for isReady, busySeconds := false, 0; !isReady; isReady = l.Option("ready") == "true" {
		err := l.withTimeout(d.c.Context, partTimeout, func() error { return l.Call(ask, nil) })
		switch {
		case errors.Is(err, message.ErrInvalid) && strings.HasPrefix(err.Error(), "unknown verb"):
			return errors.New("that broker is too old to send a snapshot this way; its route /api/snapshot sends the whole file")
		case errors.Is(err, message.ErrLimit) && strings.HasSuffix(err.Error(), snapshot.TryLater) && busySeconds < mostBusySeconds:
			busySeconds++
			time.Sleep(time.Second)
		case errors.Is(err, message.ErrClosed):
			return proto.ErrShuttingDown
		case err != nil:
			return err
		}
		d.progress.showText("waiting for the broker to make the snapshot")
	}
	return d.preparePartial(l)
}

// preparePartial reads the broker's description of the snapshot, and starts a new partial file unless the old one fits it.
func (d *download) preparePartial(l *link) error {
	checksum, isFirstLink := l.Option("sha256"), d.result.Bytes == 0
	size, sizeErr := strconv.ParseInt(l.Option("bytes"), 10, 64)
	if sum, err := hex.DecodeString(checksum); err != nil || sizeErr != nil || len(sum) != sha256.Size {
		return errors.New("the broker's answer lacks the snapshot's size or checksum")
	}
	d.result = snapshot.Result{Bytes: size}
	d.result.Messages, _ = strconv.ParseInt(l.Option("messages"), 10, 64)
	for note := range jsonx.Raw(l.Option("notes")).Elements() {
		d.result.Notes = append(d.result.Notes, note.Text())
	}
	isSame := d.partial != nil && strings.HasPrefix(checksum, d.checksum) && d.have <= size
	d.checksum = checksum
	if isSame {
		if isFirstLink && d.have > 0 {
			warn(d.c, "resuming an earlier download, which has %s of %s", humanize.IBytes(uint64(d.have)), humanize.IBytes(uint64(size)))
		}
		return nil
	}
	if d.have > 0 {
		d.progress.clear()
		why := "the broker no longer has the snapshot that was partly downloaded"
		if isFirstLink {
			why += ", or the flags differ"
		}
		warn(d.c, "starting again, since %s", why)
	}
	err := d.removePartial()
	if err == nil {
		d.partial, err = os.OpenFile(d.prefix+d.name+"."+checksum[:checksumInName]+".partial", os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	}
	return d.explain(err)
}

func (d *download) receive(l *link) error {
	for asked := d.have; d.have < d.result.Bytes; {
		err := l.withTimeout(d.c.Context, partTimeout, func() error {
			for ; asked < min(d.have+partsAhead*partBytes, d.result.Bytes); asked += partBytes {
				if err := l.Send(request("SNAPSHOT-PART", d.name).With("from", strconv.FormatInt(asked, 10)).With("count", strconv.Itoa(partBytes))); err != nil {
					break // the replies that have arrived still count, and then AwaitReply fails too
				}
			}
			return l.AwaitReply(nil)
		})
		switch {
		case errors.Is(err, message.ErrNotFound) || errors.Is(err, message.ErrClosed):
			return fmt.Errorf("%w: %w", proto.ErrLost, err) // the next link asks for a new snapshot
		case err != nil:
			return err
		case int64(len(l.Frame.Body)) != min(partBytes, d.result.Bytes-d.have):
			return errors.New("the broker sent a part of the wrong size")
		}
		n, err := d.partial.Write(l.Frame.Body)
		d.have += int64(n)
		if err != nil {
			return d.explain(err)
		}
		d.progress.showText("fetched " + humanize.IBytes(uint64(d.have)) + " of " + humanize.IBytes(uint64(d.result.Bytes)))
	}
	return nil
}

// finish checks the whole download, and turns it into the target.
func (d *download) finish(staysCompressed bool) (err error) {
	whole := func() io.Reader { return io.NewSectionReader(d.partial, 0, d.have) }
	hash := sha256.New()
	if _, err := io.Copy(hash, whole()); err != nil {
		return err
	} else if hex.EncodeToString(hash.Sum(nil)) != d.checksum {
		return errors.Join(errors.New("the download does not match the broker's checksum: run the command again"), d.removePartial())
	}
	switch out := (standardOutput{d.c.App.Writer}); {
	case d.target.Path == toStandardOutput && staysCompressed:
		_, err = io.Copy(out, whole())
	case d.target.Path == toStandardOutput:
		err = reader.Unpack(d.c.Context, out, whole(), "the snapshot", "")
	case staysCompressed:
		return d.target.Adopt(d.partial)
	default:
		err = d.target.Create(func(database *os.File) (err error) {
			if err = reader.Unpack(d.c.Context, database, whole(), "the snapshot", filepath.Dir(database.Name())); err == nil {
				d.result.Bytes, err = database.Seek(0, io.SeekEnd)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("%w; the compressed snapshot is in %s", err, d.partial.Name())
		}
	}
	return errors.Join(err, d.removePartial())
}
