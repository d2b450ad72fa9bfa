package web

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/route"
)

const defaultPageSize, largestPageSize = 100, 500

type page struct {
	FilteredCount int               `json:"filtered_count"`
	ItemCount     int               `json:"item_count"`
	Items         []json.RawMessage `json:"items"`
	Page          int               `json:"page"`
	PageCount     int               `json:"page_count"`
	PageSize      int               `json:"page_size"`
	TotalCount    int               `json:"total_count"`
}

// list answers with items, filtered, sorted, paged and trimmed as RabbitMQ's query parameters ask.
func list[T any](r *request, all []T, err error) error {
	if err != nil {
		return err
	}
	query := r.URL.Query()
	matches, err := nameFilter(query.Get("name"), query.Get("use_regex") == "true")
	if err != nil {
		return err
	}
	items := make([]json.RawMessage, 0, len(all))
	for _, item := range all {
		text, err := json.Marshal(item)
		if err != nil {
			return err
		} else if matches(jsonx.Raw(text).Get("name").Text()) {
			items = append(items, text)
		}
	}
	if sortBy(items, query.Get("sort")); query.Get("sort_reverse") == "true" {
		slices.Reverse(items)
	}
	if !query.Has("page") {
		return reply(r, http.StatusOK, r.trim(items))
	}
	p := page{FilteredCount: len(items), TotalCount: len(all)}
	p.Page, _ = strconv.Atoi(query.Get("page"))
	p.PageSize, _ = strconv.Atoi(cmp.Or(query.Get("page_size"), strconv.Itoa(defaultPageSize)))
	if p.Page < 1 || p.PageSize < 1 || p.PageSize > largestPageSize {
		return fault.Invalid("page must be 1 or more, and page_size from 1 to %d", largestPageSize)
	}
	if p.PageCount = (len(items) + p.PageSize - 1) / p.PageSize; p.Page > max(p.PageCount, 1) {
		return &refusal{http.StatusBadRequest, "page_out_of_range", "the last page is " + strconv.Itoa(max(p.PageCount, 1))}
	}
	p.Items = r.trim(items[(p.Page-1)*p.PageSize : min(p.Page*p.PageSize, len(items))])
	p.ItemCount = len(p.Items)
	return reply(r, http.StatusOK, p)
}

// show answers with the first item, where the path has chosen one.
func show[T any](r *request, all []T, err error) error {
	if err != nil {
		return err
	}
	text, err := json.Marshal(all[0])
	if err != nil {
		return err
	}
	return reply(r, http.StatusOK, r.trim([]json.RawMessage{text})[0])
}

func nameFilter(text string, isPattern bool) (func(string) bool, error) {
	if text == "" {
		return func(string) bool { return true }, nil
	} else if !isPattern {
		text = regexp.QuoteMeta(text)
	}
	pattern, err := route.CompilePattern("(?i)" + text)
	if err != nil {
		return nil, err
	}
	return pattern.Matches, nil
}

// sortBy orders items by a member, which may lie deep as in message_stats.publish.
func sortBy(items []json.RawMessage, column string) {
	if column == "" {
		return
	}
	type keyed struct {
		number float64
		text   string
		item   json.RawMessage
	}
	all := make([]keyed, len(items))
	for i, item := range items {
		value := jsonx.Raw(item)
		for name := range strings.SplitSeq(column[:min(len(column), 255)], ".") {
			value = value.Get(name)
		}
		all[i].number, _ = strconv.ParseFloat(string(value), 64)
		all[i].text, all[i].item = value.Text(), item
	}
	slices.SortStableFunc(all, func(a, b keyed) int { return cmp.Or(cmp.Compare(a.number, b.number), strings.Compare(a.text, b.text)) })
	for i := range all {
		items[i] = all[i].item
	}
}

// trim keeps the members that ?columns= names.
func (r *request) trim(items []json.RawMessage) []json.RawMessage {
	wanted := r.URL.Query().Get("columns")
	if wanted == "" {
		return items
	}
	whole := map[string]bool{} // false for what is only on the way to a column
	for column := range strings.SplitSeq(wanted[:min(len(wanted), 4096)], ",") {
		for i, c := range column {
			if c == '.' && !whole[column[:i]] {
				whole[column[:i]] = false
			}
		}
		whole[column] = true
	}
	for i, item := range items {
		items[i] = pick(nil, jsonx.Raw(item), "", whole)
	}
	return items
}

func pick(b []byte, object jsonx.Raw, prefix string, whole map[string]bool) []byte {
	b = append(b, '{')
	for name, value := range object.Members() {
		if all, wanted := whole[prefix+name]; all {
			b = append(jsonx.AppendName(b, name), value...)
		} else if wanted && value.IsObject() {
			b = pick(jsonx.AppendName(b, name), value, prefix+name+".", whole)
		}
	}
	return append(b, '}')
}
