//go:build !nodev

package main

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/cli"
)

// commandsWithoutJSON print no report.
var commandsWithoutJSON = []string{"demo", "dev", "init", "run"}

// listCommands returns the visible commands under parent, without those that cobra adds.
func listCommands(parent *cobra.Command) (commands []*cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.Hidden && cmd.Name() != "help" && cmd.Name() != "completion" {
			commands = append(append(commands, cmd), listCommands(cmd)...)
		}
	}
	return commands
}

func TestEveryCommandHasExampleJSONAndCompletion(t *testing.T) {
	t.Parallel()
	probe := &cobra.Command{Use: "probe", Hidden: true, Run: func(*cobra.Command, []string) {}}
	options := cli.Options{Commands: append(listLocalCommands(), func(*cli.App) *cobra.Command { return probe })}
	require.Zero(t, options.Run(t.Context(), []string{"probe"}, strings.NewReader(""), io.Discard, io.Discard))
	commands := listCommands(probe.Root())
	require.NotEmpty(t, commands)

	for _, cmd := range commands {
		path := cmd.CommandPath()
		assert.Contains(t, cmd.Example, path, "%s needs an example", path)
		if cmd.HasSubCommands() {
			continue
		}
		for _, example := range regexp.MustCompile(path+` .*`).FindAllString(cmd.Example, -1) {
			for _, flag := range regexp.MustCompile(` --([\w-]+)`).FindAllStringSubmatch(example, -1) {
				assert.NotNil(t, cmd.Flag(flag[1]), "an example of %s has the unknown flag --%s", path, flag[1])
			}
		}
		assert.True(t, cmd.Flag("json") != nil || slices.Contains(commandsWithoutJSON, cmd.Name()), "%s needs --json", path)
		if regexp.MustCompile(`\b(ID|STEP|QUEUE)\b`).MatchString(cmd.Use) {
			assert.NotNil(t, cmd.ValidArgsFunction, "%s would complete file names", path)
		}
	}
}
