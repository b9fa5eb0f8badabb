package cli_test

import (
	"encoding/json"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/cli"
	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
)

func TestUsageErrorsExitWithCode2(t *testing.T) {
	t.Parallel()
	runner := newCommandRunner(t, offlineConfig)
	runner.flags = append(runner.flags, "--local")
	for line, expected := range map[string]string{
		"sumbit":                           "submit",
		"submit --wiat":                    "unknown flag",
		"submit --format xml":              "use one of json, jsonl, csv, text",
		"submit --wait --dry-run":          "dry-run",
		"submit --queue other":             `no queue "other"; it has work`,
		"submit --group .input.id":         "write '${ .input.id }'",
		"submit --timeout 1s":              "requires --wait",
		"submit absent.csv":                "absent.csv",
		"submit":                           "contains no jobs",
		"result":                           "accepts 1 arg",
		"rerun echo.1":                     `"from" not set`,
		"cancel":                           "a work ID, or in its place",
		"delete echo.1 --label a=b":        "a work ID, or in its place",
		"delete --state failed --since=":   "--since must not be empty",
		"dlq delete --reason= --yes":       "--reason must not be empty",
		"resolve echo.1 first":             "is required",
		"resolve echo.1 first --output {":  "quote it for the shell",
		"dlq":                              "dlq list",
		"dlq purge":                        "unknown command",
		"dlq redrive --since yesterdayish": "is not an age",
		"dlq redrive --limit 0":            "greater than 0",
		"run --only both":                  "use one of bridge, worker",
	} {
		output := runner.requireExit(2, "", strings.Fields(line)...)
		require.Contains(t, output.stderr, expected, line)
		require.Empty(t, output.stdout, line)
	}
	require.Contains(t, newCommandRunner(t, offlineConfig+"colour: red\n").requireExit(2, "", "check", "--offline").stderr, "sqsflow.yaml:")
	require.Contains(t, (&commandRunner{t: t}).requireExit(2, "", "check", "--offline", "-c", "absent.yaml").stderr, "sqsflow init")
}

func TestLocalFlagRequiresRunningStack(t *testing.T) {
	t.Parallel()
	runner := newCommandRunner(t, offlineConfig)
	require.Contains(t, runner.requireExit(1, "", "status", "--local").stderr, "start `sqsflow dev`")

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	closedAddress := listener.Addr().String()
	runner.writeFile(".sqsflow/env", strings.Join(loopback.Endpoints{SQS: "http://" + closedAddress, S3: "http://" + closedAddress, Temporal: closedAddress}.Env(), "\n"))
	require.Contains(t, runner.requireExit(1, "", "status", "--local").stderr, "nothing listens at "+closedAddress)
}

func TestCustomCommandUsesCommonFlags(t *testing.T) {
	t.Parallel()
	runner := newCommandRunner(t, offlineConfig)
	runner.options.Commands = append(runner.options.Commands, func(a *cli.App) *cobra.Command {
		return &cobra.Command{Use: "where", RunE: func(*cobra.Command, []string) error {
			cfg, err := a.Config()
			require.NoError(t, err)
			a.Logger().Debug("looked")
			return errors.Join(a.PrintJSON(cfg.Results+"\u009b"), errors.New("no \x1b[2J luck"))
		}}
	})
	output := runner.requireExit(1, "", "where", "--log-level=debug", "--log-format=json")
	require.Equal(t, `"s3://results\u009b"`+"\n", output.stdout)
	require.Contains(t, output.stderr, `"msg":"looked"`)
	require.Contains(t, output.stderr, `no \u001b[2J luck`)
}

func TestCompletionOffersStepNames(t *testing.T) {
	t.Parallel()
	runner := newCommandRunner(t, offlineConfig)
	line := append(append([]string{"__complete", "rerun"}, runner.flags...), "--from", "")
	runner.flags = nil
	require.True(t, strings.HasPrefix(runner.requireExit(0, "", line...).stdout, "first\nsecond\n"))
	require.Contains(t, runner.requireExit(0, "", "completion", "bash").stdout, "__start_sqsflow")
}

func TestVersionPrintsTextAndJSON(t *testing.T) {
	t.Parallel()
	runner := &commandRunner{t: t}
	var version map[string]string
	require.NoError(t, json.Unmarshal([]byte(runner.requireExit(0, "", "version", "--json").stdout), &version))
	require.Contains(t, runner.requireExit(0, "", "version").stdout, "sqsflow "+version["version"]+" (go")
}
