package web

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/route"
)

const defaultPageSize, maxPageSize = 100, 500

// listQuery holds RabbitMQ's query parameters for filtering, sorting and paging a list.
type listQuery struct {
	matches func(name string) bool
	sort    string
	reverse bool
	// page is 0 if the whole list is wanted.
	page, pageSize int
	// start and end are the page's range of indexes. end is exclusive.
	start, end int
}

func wholeList() *listQuery { return &listQuery{matches: anyName, end: math.MaxInt} }

func anyName(string) bool { return true }

func (r *request) listQuery() (_ *listQuery, err error) {
	query := r.URL.Query()
	// As in RabbitMQ, a value that is not understood means false here.
	reverse, _ := r.flag("sort_reverse")
	isRegexp, _ := r.flag("use_regex")
	q := &listQuery{sort: query.Get("sort"), reverse: reverse, end: math.MaxInt}
	q.matches, err = nameFilter(query.Get("name"), isRegexp)
	if err != nil || !query.Has("page") {
		return q, err
	}
	q.page, _ = strconv.Atoi(query.Get("page"))
	q.pageSize, _ = strconv.Atoi(cmp.Or(query.Get("page_size"), strconv.Itoa(defaultPageSize)))
	if q.page < 1 || q.pageSize < 1 || q.pageSize > maxPageSize {
		return nil, fault.Invalid("page must be 1 or more, and page_size from 1 to %d", maxPageSize)
	}
	q.end = min(q.page, math.MaxInt/maxPageSize) * q.pageSize
	q.start = q.end - q.pageSize
	return q, nil
}

// list responds with the items of a listing. The query filters, sorts and pages them, and selects their columns.
func (r *request) list(listing core.Listing[description]) error {
	q, err := r.listQuery()
	if err != nil {
		return err
	}
	return r.stream("application/json", func(a *answer) error {
		if q.page > 0 {
			return a.writePage(listing, q)
		}
		a.unsent = append(a.unsent, '[')
		_, _, err := r.choose(listing, q, a.itemWriter(r.columns()))
		a.unsent = append(a.unsent, "]\n"...)
		return err
	})
}

// choose passes the items that match the query's filter to use, sorted and a few at a time. It may leave out the items
// after the page. It returns the number of items before and after filtering.
func (r *request) choose(listing core.Listing[description], q *listQuery, use func([]listItem) error) (total, filtered int, err error) {
	ordered := &sorter{request: r, query: q}
	defer ordered.release()
	take := use
	if q.sort != "" || q.reverse {
		take = ordered.add
	}
	for more := true; more && err == nil; {
		var items []listItem
		err = r.inTurn(func() (err error) {
			items, more, err = fetchPart(r, listing)
			return err
		})
		if err == nil {
			total += len(items)
			items = slices.DeleteFunc(items, func(item listItem) bool { return !q.matches(item.Name) })
			filtered += len(items)
			err = take(items)
		}
	}
	if err == nil {
		err = ordered.drain(use)
	}
	return total, filtered, err
}

// itemWriter returns a function that adds items to the array which the answer has opened.
func (a *answer) itemWriter(columns columns) func([]listItem) error {
	separator := ""
	write := func(text []byte) {
		a.unsent = columns.appendTrimmed(append(a.unsent, separator...), text)
		separator = ","
	}
	return func(items []listItem) error {
		if len(items) == 0 {
			return nil
		}
		return a.inPieces(func() (more bool, err error) {
			items, err = a.request.encode(items, write)
			return len(items) > 0, err
		})
	}
}

func (a *answer) writePage(listing core.Listing[description], q *listQuery) error {
	var page []listItem
	passed := 0
	total, filtered, err := a.request.choose(listing, q, func(items []listItem) error {
		for _, item := range items {
			if q.start <= passed && passed < q.end {
				page = append(page, item)
			}
			passed++
		}
		return nil
	})
	if err != nil {
		return err
	}
	pages := (filtered + q.pageSize - 1) / q.pageSize
	if q.page > max(pages, 1) {
		return &httpError{http.StatusBadRequest, "page_out_of_range", "the last page is " + strconv.Itoa(max(pages, 1))}
	}
	a.unsent = fmt.Appendf(a.unsent, `{"filtered_count":%d,"item_count":%d,"items":[`, filtered, len(page))
	err = a.itemWriter(a.request.columns())(page)
	a.unsent = fmt.Appendf(a.unsent, `],"page":%d,"page_count":%d,"page_size":%d,"total_count":%d}`+"\n", q.page, pages, q.pageSize, total)
	return err
}

// show responds with one object, reduced to the columns that the query names.
func show[T any](r *request, thing T, err error) error {
	if err != nil {
		return err
	}
	text, err := json.Marshal(thing)
	if err != nil {
		return err
	}
	return r.showJSON(text)
}

func (r *request) showJSON(text []byte) error {
	return reply(r, http.StatusOK, json.RawMessage(r.columns().appendTrimmed(nil, text)))
}

func nameFilter(text string, isPattern bool) (func(string) bool, error) {
	if text == "" {
		return anyName, nil
	} else if !isPattern {
		text = regexp.QuoteMeta(text)
	}
	pattern, err := route.CompilePattern("(?i)" + text)
	if err != nil {
		return nil, err
	}
	return pattern.Matches, nil
}

// columns is the set of JSON members that ?columns= names, or nil for all members. A named member maps to true. Its
// parents, such as a for a.b, map to false.
type columns map[string]bool

func (r *request) columns() columns {
	wanted := r.URL.Query().Get("columns")
	if wanted == "" {
		return nil
	}
	whole := columns{}
	for column := range strings.SplitSeq(wanted[:min(len(wanted), 4096)], ",") {
		for i, c := range column {
			if c == '.' && !whole[column[:i]] {
				whole[column[:i]] = false
			}
		}
		whole[column] = true
	}
	return whole
}

func (c columns) appendTrimmed(b, object []byte) []byte {
	if c == nil {
		return append(b, object...)
	}
	return appendColumns(b, jsonx.Raw(object), "", c)
}

// appendColumns appends the members of object that are wanted. prefix is the object's own dotted path.
func appendColumns(b []byte, object jsonx.Raw, prefix string, whole columns) []byte {
	b = append(b, '{')
	for name, value := range object.Members() {
		if all, wanted := whole[prefix+name]; all {
			b = append(jsonx.AppendName(b, name), value...)
		} else if wanted && value.IsObject() {
			b = appendColumns(jsonx.AppendName(b, name), value, prefix+name+".", whole)
		}
	}
	return append(b, '}')
}
