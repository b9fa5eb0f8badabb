package jsonvalue

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzDecode checks that Validate agrees with Decode, that encoding loses nothing, and that the canonical form is stable.
func FuzzDecode(f *testing.F) {
	for _, seed := range []string{`{"b":[1.50,-0,1e3,123456789012345678901],"a":"\u2028<\ud83d\ude00"}`, `"\ud800"`, `1 2`, `{"a":1,"a":null}`, `0.1e-1000`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		value, err := Decode(data)
		require.Equal(t, err == nil, Validate(data) == nil)
		if err != nil {
			return
		}
		require.True(t, json.Valid(data))
		encoded, err := Encode(value)
		require.NoError(t, err)
		decoded, err := Decode(encoded)
		require.NoError(t, err)
		require.Equal(t, value, decoded)

		if canonical, err := EncodeCanonical(value); err == nil {
			decoded, err = Decode(canonical)
			require.NoError(t, err)
			if again, err := EncodeCanonical(decoded); err == nil { // normalizing can take an exponent past its limit
				require.Equal(t, string(canonical), string(again))
			}
		}
	})
}
