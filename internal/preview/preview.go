// Package preview renders a request or an output for people: without its secrets and, for history, within a size limit.
package preview

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sqsflow/sqsflow/internal/jsonvalue"
)

const (
	// minBytes is the smallest limit, within which any value has a preview.
	minBytes = 32
	// omissionBytes is the longest ending of a container that omits members.
	omissionBytes = len(`,"…":"123456789 more"}`)
	maxNameBytes  = 80
	maxDepth      = 8
	// maxSecretBytes is the longest secret that is recognized where a string is truncated.
	maxSecretBytes = 8 << 10
	// maxDecodedBytes is the largest JSON that RenderJSON decodes. Larger JSON is previewed as text.
	maxDecodedBytes = 32 << 10
	ellipsis        = "…"
)

// Render returns at most limit bytes of JSON with the structure of value. A string that is truncated ends in …,
// and a list or a map says how many members it omits. It does not read all of a large string or list.
func (r Redactor) Render(value any, limit int) json.RawMessage {
	return r.encodeValue(value, max(limit, minBytes), 0)
}

// RenderJSON is Render for a value that is encoded.
func (r Redactor) RenderJSON(data []byte, limit int) json.RawMessage {
	if len(data) <= maxDecodedBytes {
		if value, err := jsonvalue.DecodeStored(data); err == nil {
			return r.Render(value, limit)
		}
	}
	return r.Render(redactMembersInText(string(data[:min(len(data), maxDecodedBytes)])), limit)
}

// encodeValue escapes HTML, as Temporal's data converter would, so that limit applies to what history stores.
func (r Redactor) encodeValue(value any, limit, depth int) []byte {
	switch value := normalize(value).(type) {
	case string:
		return r.encodeString(value, limit)
	case []any:
		return r.encodeMembers(nil, value, limit, depth)
	case map[string]any:
		names, members := append([]string{}, slices.Sorted(maps.Keys(value))...), make([]any, len(value))
		for i, name := range names[:min(len(names), limit)] {
			members[i] = redactMember(name, value[name])
		}
		return r.encodeMembers(names, members, limit, depth)
	default:
		if data, err := json.Marshal(value); err == nil && len(data) <= limit {
			return data
		}
		return r.encodeString(fmt.Sprint(value), limit)
	}
}

// encodeString redacts before it truncates, so that no part of a secret survives.
func (r Redactor) encodeString(text string, limit int) []byte {
	isTruncated := len(text) > limit+maxSecretBytes
	if text = r(text[:min(len(text), limit+maxSecretBytes)]); isTruncated {
		text = text[:max(len(text)-maxSecretBytes, 0)] // it may end in part of a secret
	}
	for {
		if len(text) > limit {
			text, isTruncated = text[:limit], true
		}
		shown := strings.ToValidUTF8(text, "")
		if isTruncated {
			shown += ellipsis
		}
		data, _ := json.Marshal(shown) // a string always encodes
		if len(data) <= limit {
			return data
		}
		text, isTruncated = text[:min(len(text)*limit/len(data), len(text)-1)], true
	}
}

// encodeMembers encodes a list if names is nil, and otherwise a map. A member leaves up to half of the remaining bytes to those after it.
func (r Redactor) encodeMembers(names []string, members []any, limit, depth int) []byte {
	data, end, omission := []byte("["), byte(']'), `"… %d more"`
	if names != nil {
		data, end, omission = []byte("{"), '}', `"…":"%d more"`
	}
	for i, member := range members {
		if i > 0 {
			data = append(data, ',')
		}
		start, available := len(data), limit-omissionBytes
		if i == len(members)-1 {
			available = limit - 1
		}
		if names != nil {
			data = append(append(data, r.encodeString(names[i], maxNameBytes)...), ':')
		}
		if remaining := available - len(data); depth < maxDepth && remaining > 0 {
			reserved := min(estimateSize(members[i+1:], remaining/2), remaining/2)
			if data = append(data, r.encodeValue(member, max(remaining-reserved, minBytes), depth+1)...); len(data) <= available {
				continue
			}
		}
		data = fmt.Appendf(data[:start], omission, len(members)-i)
		break
	}
	return append(data, end)
}

// estimateSize returns about the length of value's JSON. It stops counting at limit.
func estimateSize(value any, limit int) int {
	size := 16 // for a number, or for a name and punctuation
	switch value := value.(type) {
	case string:
		size += len(value)
	case []any:
		for i := 0; i < len(value) && size < limit; i++ {
			size += estimateSize(value[i], limit-size)
		}
	case map[string]any:
		for name, member := range value {
			if size += len(name); size >= limit {
				break
			}
			size += estimateSize(member, limit-size)
		}
	}
	return size
}
