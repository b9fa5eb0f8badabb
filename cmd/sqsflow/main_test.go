//go:build !nodev

package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/devtest"
	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

func TestMain(m *testing.M) {
	if harness.IsChild() {
		main()
	}
	os.Exit(m.Run())
}

func runGoTool(t *testing.T, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Stderr = "../..", &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}

const temporalServerModule = "go.temporal.io/server/"

func TestOnlyFullBinaryLinksTemporalServer(t *testing.T) {
	t.Parallel()
	require.Contains(t, runGoTool(t, "list", "-deps", "./cmd/sqsflow"), temporalServerModule)

	var public []string
	for pkg := range strings.FieldsSeq(runGoTool(t, "list", "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./...")) {
		if !strings.Contains(pkg, "/internal/") {
			public = append(public, pkg)
		}
	}
	require.Contains(t, public, "github.com/sqsflow/sqsflow/cli")
	require.NotContains(t, runGoTool(t, append([]string{"list", "-deps"}, public...)...), temporalServerModule)
	require.NotContains(t, runGoTool(t, "list", "-deps", "-tags=nodev", "./cmd/sqsflow"), temporalServerModule)
}

func TestNodevBinaryExplainsUnavailableCommands(t *testing.T) {
	t.Parallel()
	binary := t.TempDir() + "/sqsflow.exe"
	runGoTool(t, "build", "-tags=nodev", "-ldflags=-s -w", "-buildvcs=false", "-o", binary, "./cmd/sqsflow")
	terminal := devtest.New(t)
	terminal.Program = harness.Program{binary}
	for _, command := range []string{"dev", "demo", "drill"} {
		out := terminal.TryRun(command, "--in-memory")
		require.Equal(t, 2, out.Code)
		require.Contains(t, out.Stderr, command+" needs the embedded servers")
	}
	terminal.Run("init")
	terminal.Run("check", "--offline")
	terminal.Run("test")
}

func TestDemo(t *testing.T) {
	t.Parallel()
	terminal := devtest.New(t, "MODEL_URL=not the demo's")
	out := terminal.Run("demo")
	for _, line := range []string{
		`summarize\.bibliothek +\[de\] .*Sonntag`,
		`order\.1002 .*no carrier delivers to AQ`,
		`Messages sent +15 +5 `,
		`Workflows run +5 +3 `,
		`Calls, with undos +10 +11 `,
		`Results stored +5 +2 `,
		`Dead letters +0 +1 `,
		`Messages deleted +15 +5 `,
		`Cents charged +- +7100 `,
		`Temporal UI +http://127\.0\.0\.1:\d+`,
	} {
		require.Regexp(t, line, out)
	}
	entries, err := os.ReadDir(terminal.Dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func TestInitNeverOverwrites(t *testing.T) {
	t.Parallel()
	for existing, other := range map[string]string{"sqsflow.yaml": "jobs.jsonl", "jobs.jsonl": "sqsflow.yaml"} {
		terminal := devtest.New(t)
		terminal.Write(existing, "mine")
		out := terminal.TryRun("init")
		require.Equal(t, 1, out.Code)
		require.Contains(t, out.Stderr, existing+" exists")
		require.Equal(t, "mine", terminal.Read(existing))
		require.NoFileExists(t, terminal.Path(other))

		require.Contains(t, terminal.Run("init", "-c", "new/flow.yaml"), `sqsflow dev -c "new/flow.yaml"`)
		require.FileExists(t, terminal.Path("new/jobs.jsonl"))
	}
}
