//go:build linux

package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

func TestMain(m *testing.M) {
	if harness.IsChild() {
		runChild()
	}
	os.Exit(m.Run())
}

func TestBenchmarksRunAtTinySizes(t *testing.T) {
	if testing.Short() {
		t.Skip("starts several Temporal servers")
	}
	t.Parallel()
	for args, expected := range map[string]string{
		"--rounds 1 --jobs 5 --lone 1 --only textbook$|path":         `no fast path +[0-9.]+x +[0-9.]+x +[0-9.]+x`,
		"--rounds 1 --jobs 5 --lone 1 --only ^Go":                    `Go workflow, separate worker +\d+ `,
		"hold --jobs 5 --for 200ms":                                  `Expired leases +0\n`,
		"downstream --scale 0.005 --only y.4.at.*with.*1.worker|503": `(?s)1 worker \| 0 \| \d+% .*503 \| \d \| 0 \| 0 \|`,
		"memory --jobs 10":                                           `\n10 +\d+`,
		"sizes --scale 0.001 --only backlog|dlq":                     `dlq redrive, n messages +1 `,
	} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			cmd := newRootCommand()
			cmd.SetArgs(strings.Fields(args))
			cmd.SetOut(&out)
			cmd.SetErr(t.Output())
			require.NoError(t, cmd.ExecuteContext(t.Context()))
			require.Regexp(t, expected, out.String())
		})
	}
}

func TestWrongOutputFailsVerification(t *testing.T) {
	t.Parallel()
	readTwoStepOutput := func(context.Context, *fixture, int) ([]byte, error) { return []byte(`{"id":0,"n":2}`), nil }
	require.ErrorContains(t, new(fixture).verifyOutputs(t.Context(), 1, readTwoStepOutput), "job 0 has the output")
}
