package protocol

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/failure"
)

// FuzzSignal checks that a message is refused, or names a step that waits in the one spelling that the step has.
func FuzzSignal(f *testing.F) {
	for _, step := range []string{"pages[7].review", "pages[7][4].review", "pages[07].review", "pages[7].read"} {
		f.Add(`{"work_id":"job","step":"` + step + `","value":null}`)
	}
	plan := Plan{Steps: []Step{{Name: "pages", Parallel: 1, MaxIterations: 5, Steps: []Step{{Name: "read"}, {Name: "review", Run: Action{Wait: WaitSignal}}}}}}
	f.Fuzz(func(t *testing.T, body string) {
		message, err := ParseSignal([]byte(body))
		if err != nil {
			require.ErrorAs(t, err, new(*failure.Error))
			return
		}
		require.True(t, json.Valid(message.Value))
		name, iterations, err := plan.FindSignalStep(message.Step)
		if err != nil {
			require.ErrorAs(t, err, new(*failure.Error))
			return
		}
		var index uint
		_, err = fmt.Sscanf(name, "pages[%d].review", &index)
		require.NoError(t, err)
		expected := fmt.Sprintf("pages[%d]", index)
		for _, iteration := range iterations {
			require.Less(t, iteration, 5)
			expected += fmt.Sprintf("[%d]", iteration)
		}
		require.Equal(t, expected+".review", message.Step)
	})
}
