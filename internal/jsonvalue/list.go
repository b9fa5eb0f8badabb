package jsonvalue

import "encoding/json"

// JoinList allocates the array once, and does not parse its elements again.
func JoinList(parts []json.RawMessage) json.RawMessage {
	size := 2
	for _, part := range parts {
		size += len(part) + 1
	}
	list := append(make([]byte, 0, size), '[')
	for i, part := range parts {
		if i > 0 {
			list = append(list, ',')
		}
		list = append(list, part...)
	}
	return append(list, ']')
}
