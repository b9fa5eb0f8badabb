package jobstate

import (
	"bytes"
	"encoding/json"
	"strings"
)

// minLinkedItemBytes is the average size below which a list's items are copied, because a link costs one read for each.
const minLinkedItemBytes = 1 << 10

// Link replaces a record's value with the keys of the job's earlier records that already hold it.
type Link struct {
	// Keys are relative to the job's prefix. Each is an outcome, or the job's input.
	Keys []string `json:"keys"`
	// IsList makes the value the list of theirs. Otherwise it is Size bytes of the only key's value, from Offset.
	IsList bool `json:"list,omitzero"`
	Offset int  `json:"offset,omitzero"`
	Size   int  `json:"size"`
	// SHA256 detects a record that expired and was written again.
	SHA256 string `json:"sha256"`
}

// StoredValue is the output or the input in the record at Key.
type StoredValue struct {
	Key   string
	Value json.RawMessage
	// Link is the record's own, or nil.
	Link *Link
}

func newLink(value json.RawMessage, keys ...string) *Link {
	link := &Link{Size: len(value), SHA256: DigestInput(value)}
	for _, key := range keys {
		_, relativeKey, _ := strings.Cut(key, "/")
		link.Keys = append(link.Keys, relativeKey)
	}
	return link
}

// FindLink returns a link to the first of sources that contains value, or nil if value is stored
// whole. A source over twice its size is not used, since each reader would have to load all of that.
func FindLink(value json.RawMessage, sources ...StoredValue) *Link {
	for _, source := range sources {
		if len(value) <= InlineBytes || len(source.Value) > 2*len(value) {
			continue
		}
		if source.Link != nil && !source.Link.IsList && bytes.Equal(source.Value, value) {
			return source.Link // a value that each iteration passes on would otherwise form a chain
		}
		if offset := bytes.Index(source.Value, value); offset >= 0 {
			link := newLink(value, source.Key)
			link.Offset = offset
			return link
		}
	}
	return nil
}

// NewListLink returns the link of a list that joins the outputs at keys, or nil if list is stored whole.
func NewListLink(list json.RawMessage, keys []string) *Link {
	if len(list) <= InlineBytes || len(list) < minLinkedItemBytes*len(keys) {
		return nil
	}
	link := newLink(list, keys...)
	link.IsList = true
	return link
}

// ResolveKey returns the full form of the link's index-th key. recordKey is the key of the record that has the link.
func (l *Link) ResolveKey(recordKey string, index int) string {
	jobSegment, _, _ := strings.Cut(recordKey, "/")
	return jobSegment + "/" + l.Keys[index]
}
