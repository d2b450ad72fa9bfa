package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"modernc.org/sqlite/vfs"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/message"
)

const (
	mostDownloads = 2
	// keptFor is how long a finished snapshot is kept after it was last used, so that a broken download can resume.
	keptFor = time.Hour
	// abandonedAfter is how long a snapshot goes on being made when no client waits for it.
	abandonedAfter = time.Minute
	// busyFor is how long after a read a snapshot is safe from being replaced by another.
	busyFor = 10 * time.Second
)

// TryLater ends the error of a broker that is busy with other snapshots.
const TryLater = "try again later"

// Downloads makes snapshots of one file, and keeps them while clients download them. A snapshot is made at once and
// whole, so a slow download keeps no transaction open on the file.
type Downloads struct {
	// Path is the file.
	Path string
	// Go runs work on a goroutine, with a context that ends when the broker closes.
	Go func(work func(context.Context)) error

	mu   sync.Mutex
	kept []*Download // oldest first
}

// Download is a snapshot that is being made or has been made.
type Download struct {
	// Result and Checksum are valid once Await has returned true. Checksum is the SHA-256 of the bytes, in hex.
	Result
	Checksum string
	// IsAmbiguous is set by a caller that has replaced an unfinished download of the same name, of which a client may
	// hold a part.
	IsAmbiguous atomic.Bool

	name, request string
	ready         chan struct{}
	err           error
	content       *spool
	cancel        context.CancelFunc
	began         time.Time
	lastUsed      atomic.Int64 // in nanoseconds since began
	isAtEnd       atomic.Bool  // the last use was a read of the last byte
	senders       atomic.Int64 // see Send
}

// Find returns the download that has a name, or nil.
func (all *Downloads) Find(name string) *Download {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.find(name)
}

func (all *Downloads) find(name string) *Download {
	if i := slices.IndexFunc(all.kept, func(d *Download) bool { return d.name == name }); i >= 0 {
		return all.kept[i]
	}
	return nil
}

// Start returns the download that has this name and these options. If there is none, it begins to make one.
func (all *Downloads) Start(name string, o Options) (*Download, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	request := o.Vhost + option.JSON(o)
	if d := all.find(name); d != nil && d.request == request {
		return d, nil
	} else if d != nil {
		all.drop(d)
	}
	if slices.ContainsFunc(all.kept, func(d *Download) bool { return !d.isReady() }) {
		return nil, fault.New(message.ErrLimit, "another snapshot is being made: %s", TryLater)
	}
	if len(all.kept) == mostDownloads {
		i := slices.IndexFunc(all.kept, (*Download).IsFinished)
		if i < 0 {
			i = slices.IndexFunc(all.kept, func(d *Download) bool { return !d.IsBeingSent() && d.unusedFor() > busyFor })
		}
		if i < 0 {
			return nil, fault.New(message.ErrLimit, "%d other snapshots are being downloaded: %s", mostDownloads, TryLater)
		}
		all.drop(all.kept[i])
	}
	dropped, cancel := context.WithCancel(context.Background())
	d := &Download{name: name, request: request, ready: make(chan struct{}), cancel: cancel, began: time.Now()}
	if err := all.Go(func(closing context.Context) {
		defer context.AfterFunc(closing, cancel)()
		all.keep(dropped, d, o)
	}); err != nil {
		cancel()
		return nil, err
	}
	all.kept = append(all.kept, d)
	return d, nil
}

// Delete frees a download, or stops it from being made.
func (all *Downloads) Delete(d *Download) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.drop(d)
}

func (all *Downloads) drop(d *Download) {
	d.cancel()
	all.kept = slices.DeleteFunc(all.kept, func(other *Download) bool { return other == d })
}

// keep makes a download, and frees it when ctx ends or nobody has used it for a while.
func (all *Downloads) keep(ctx context.Context, d *Download, o Options) {
	var expiry sync.WaitGroup
	expiry.Go(func() {
		d.awaitExpiry(ctx)
		all.Delete(d)
	})
	d.err = d.make(ctx, all.Path, o)
	if ctx.Err() != nil {
		d.err = errDropped
	}
	close(d.ready)
	expiry.Wait()
	if d.content != nil {
		_ = d.content.discard() // its file has no name, and is no longer needed
	}
}

var errDropped = fault.New(message.ErrConflict, "the snapshot was given up: the broker is stopping, or a client has deleted or replaced it")

func (d *Download) awaitExpiry(ctx context.Context) {
	for {
		limit := abandonedAfter
		if d.isReady() && d.err == nil {
			limit = keptFor
		}
		left := limit - d.unusedFor()
		if left <= 0 {
			return
		}
		select {
		case <-time.After(left):
		case <-ctx.Done():
			return
		}
	}
}

func (d *Download) make(ctx context.Context, path string, o Options) (err error) {
	source, err := reader.Open(ctx, path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	hash, folders := sha256.New(), spoolFolders(source)
	d.content = newSpool(folders, source.Size())
	if d.Result, err = buildInSpool(ctx, source, d.content, o); err != nil {
		return errors.Join(err, d.content.discard())
	}
	if o.Zstd {
		database := d.content
		d.content = newSpool(folders, 0) // its content is compressed already
		err = errors.Join(drain(ctx, io.NewOffsetWriter(d.content, 0), database, true), database.discard())
	}
	if errors.Is(err, vfs.ErrFull) {
		err = errNoRoom
	} else if err == nil {
		d.Bytes, err = io.Copy(hash, io.NewSectionReader(d.content, 0, d.content.size))
	}
	d.Checksum = hex.EncodeToString(hash.Sum(nil))
	return err
}

func (d *Download) isReady() bool {
	select {
	case <-d.ready:
		return true
	default:
		return false
	}
}

// IsFinished reports whether the snapshot has been sent to its end, or could not be made.
func (d *Download) IsFinished() bool {
	return d.isAtEnd.Load() && !d.IsBeingSent() || d.isReady() && d.err != nil
}

// Send marks the download as being sent until done is called.
func (d *Download) Send() (done func()) {
	d.senders.Add(1)
	return func() { d.senders.Add(-1) }
}

// IsBeingSent reports whether any call of Send is not done.
func (d *Download) IsBeingSent() bool { return d.senders.Load() > 0 }

func (d *Download) unusedFor() time.Duration {
	return time.Since(d.began) - time.Duration(d.lastUsed.Load())
}

func (d *Download) use(isAtEnd bool) {
	d.lastUsed.Store(int64(time.Since(d.began)))
	d.isAtEnd.Store(isAtEnd)
}

// Await waits until the snapshot is made, for at most a few seconds, and reports whether it is. A client that goes on
// calling it keeps the snapshot from being abandoned.
func (d *Download) Await(ctx context.Context) (isReady bool, err error) {
	const longest = 2 * time.Second
	defer d.use(false)
	select {
	case <-d.ready:
		return true, d.err
	case <-time.After(longest):
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// ReadAt reads a snapshot that has been made.
func (d *Download) ReadAt(b []byte, at int64) (int, error) {
	if !d.isReady() || d.err != nil {
		return 0, fault.New(message.ErrConflict, "the snapshot is not ready")
	}
	d.use(at+int64(len(b)) >= d.Bytes)
	return d.content.ReadAt(b, at)
}
