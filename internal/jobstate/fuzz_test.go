package jobstate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzStepPath checks that a path survives its S3 key and its JSON. Each byte of nesting adds a label and a generation.
func FuzzStepPath(f *testing.F) {
	f.Add("order/1", []byte{0, 17, 34, 255})
	f.Fuzz(func(t *testing.T, workID string, nesting []byte) {
		path := StepPath{WorkID: string([]rune(workID)), Digest: "abc", Step: "g1"}
		topLevel := path
		for _, b := range nesting {
			path = []StepPath{path.WithItem(int(b)), path.WithLabel("g2"), path.WithUndo()}[b%3].WithGeneration(int(b) / 16)
		}
		require.Equal(t, topLevel, path.TopLevel())

		state := JobState{WorkID: path.WorkID, Records: map[StepPath][]RecordType{}}
		state.AddKey(path.Key("outcome"))
		require.EqualValues(t, map[StepPath][]RecordType{path: {"outcome"}}, state.Records)

		data, err := json.Marshal(path)
		require.NoError(t, err)
		var decoded StepPath
		require.NoError(t, json.Unmarshal(data, &decoded))
		require.Equal(t, path, decoded)
	})
}

// FuzzStoredPath checks that any key or JSON in a bucket gives no path, or one whose ancestors end at its top-level step.
func FuzzStoredPath(f *testing.F) {
	f.Add("job/run/abc/pages/g0/7/g1/outcome.json")
	f.Add(`{"step":"pages","nested":"/g0/7/g1/read"}`)
	f.Add(`{"step":"pages","nested":"read"}`)
	f.Fuzz(func(t *testing.T, text string) {
		state := JobState{WorkID: "job", Records: map[StepPath][]RecordType{}}
		state.AddKey(text)
		if decoded := (StepPath{}); json.Unmarshal([]byte(text), &decoded) == nil {
			state.Records[decoded] = nil
		}
		for path := range state.Records {
			for path.nested != "" {
				parent, _ := path.split()
				require.Less(t, len(parent.nested), len(path.nested))
				path = parent
			}
		}
	})
}

// FuzzVersions checks that the order of any two versions is antisymmetric, and that integers compare by value in each form.
func FuzzVersions(f *testing.F) {
	f.Add(`"2027-01-08"`, `1e3`, uint64(9), uint64(10))
	f.Fuzz(func(t *testing.T, a, b string, x, y uint64) {
		require.Equal(t, compareVersions(Version(a), Version(b)), -compareVersions(Version(b), Version(a)))
		for _, format := range []string{`%d`, `"%d"`, `"0%d"`, `%d.0`} {
			require.Equal(t, cmp.Compare(x, y), compareVersions(fmt.Appendf(nil, format, x), fmt.Appendf(nil, "%d", y)))
		}
	})
}
