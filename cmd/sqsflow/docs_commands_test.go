//go:build !nodev

package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/cli"
)

var (
	shellWordPattern = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^\s'"])+`)
	// invocationPattern matches an sqsflow command at the start of a line or after an operator, up to the next operator or comment.
	invocationPattern = regexp.MustCompile(`(?:^|[|&;(] *)(?:\w+=\S* +)*(?:go run \./cmd/)?sqsflow ((?:'[^']*'|"[^"]*"|[^'"|&;<>#)])*)`)
	codeSpanPattern   = regexp.MustCompile("`(sqsflow [^`]+)`")
)

// parseInvocations returns the arguments of each sqsflow command in a shell line.
func parseInvocations(line string) (invocations [][]string) {
	for _, match := range invocationPattern.FindAllStringSubmatch(line, -1) {
		args := shellWordPattern.FindAllString(match[1], -1)
		for i, arg := range args {
			args[i] = strings.Trim(arg, `'"`)
		}
		invocations = append(invocations, args)
	}
	return invocations
}

// findCommand looks args up in a new command tree, and returns the command with its own arguments.
func findCommand(t *testing.T, args []string) (*cobra.Command, []string, error) {
	probe := &cobra.Command{Use: "probe", Run: func(*cobra.Command, []string) {}}
	options := cli.Options{Commands: append(listLocalCommands(), func(*cli.App) *cobra.Command { return probe })}
	require.Zero(t, options.Run(t.Context(), []string{"probe"}, strings.NewReader(""), io.Discard, io.Discard))
	cmd, rest, err := probe.Root().Find(args)
	cmd.InitDefaultHelpFlag()
	return cmd, rest, err
}

// checkInvocation checks a whole command line, and runs nothing.
func checkInvocation(t *testing.T, args []string) error {
	cmd, rest, err := findCommand(t, args)
	if err = errors.Join(err, cmd.ParseFlags(rest)); err != nil || cmd.Flag("help").Changed {
		return err
	}
	return errors.Join(cmd.ValidateArgs(cmd.Flags().Args()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

// checkMention checks only the names of the command and its flags, since prose abbreviates and has placeholders.
func checkMention(t *testing.T, args []string) error {
	cmd, rest, err := findCommand(t, args)
	for i, arg := range rest {
		flag, _, _ := strings.Cut(arg, "=")
		if name, isFlag := strings.CutPrefix(flag, "--"); isFlag && cmd.Flag(name) == nil || !isFlag && i == 0 && cmd.HasSubCommands() {
			err = errors.Join(err, fmt.Errorf("%s has no flag or subcommand %s", cmd.CommandPath(), flag))
		}
	}
	return err
}

func TestDocumentedCommandsResolve(t *testing.T) {
	t.Parallel()
	for _, name := range listPages(t) {
		page := readPage(t, name)
		for _, block := range parseCodeBlocks(page) {
			for _, line := range block.parseShellLines() {
				for _, args := range parseInvocations(line.text) {
					assert.NoError(t, checkInvocation(t, args), "%s: %s", name, line.text)
				}
			}
		}
		for _, span := range codeSpanPattern.FindAllStringSubmatch(codeBlockPattern.ReplaceAllString(page, ""), -1) {
			for _, args := range parseInvocations(span[1]) {
				assert.NoError(t, checkMention(t, args), "%s: %s", name, span[1])
			}
		}
	}
}

func TestCommandCheckRejectsInvalidLines(t *testing.T) {
	t.Parallel()
	for line, expected := range map[string]string{
		"sqsflow stats":                              "unknown command",
		"sqsflow init && sqsflow test --fast":        "unknown flag",
		"echo 1 | A=b sqsflow list --state broken":   "use one of",
		"sqsflow show 'order.1 | charge' > out.json": "accepts 2 arg(s), received 1",
		"sqsflow rerun order.1 # --from charge":      `"from" not set`,
	} {
		invocations := parseInvocations(line)
		require.NotEmpty(t, invocations, line)
		assert.ErrorContains(t, checkInvocation(t, invocations[len(invocations)-1]), expected, line)
	}
	assert.Error(t, checkMention(t, []string{"dlq", "purge"}))
	assert.Error(t, checkMention(t, []string{"show", "ID", "--input"}))
}
