//go:build !nodev

package main

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The first line of a YAML block that is a file names it.
const (
	configHeader = "# sqsflow.yaml"
	testHeader   = "# sqsflow.test.yaml"
)

var (
	repository       = os.DirFS("../..")
	codeBlockPattern = regexp.MustCompile("(?ms)^ *```([^\n]*)\n(.*?)^ *```")
)

// codeBlock is a fenced block of a Markdown page.
type codeBlock struct{ language, text string }

// shellLine is a command line of an sh block, or one after a prompt in a console or text block.
type shellLine struct {
	text string
	// outputLines follow the command in a console block.
	outputLines []string
}

func readPage(t *testing.T, name string) string {
	t.Helper()
	data, err := fs.ReadFile(repository, name)
	require.NoError(t, err)
	return string(data)
}

// listPages returns the repository's Markdown files, without those in hidden directories.
func listPages(t *testing.T) (names []string) {
	t.Helper()
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if path.Ext(name) == ".md" {
			names = append(names, name)
		}
		return err
	}))
	require.Contains(t, names, "docs/runbook.md")
	return names
}

func parseCodeBlocks(page string) (blocks []codeBlock) {
	for _, match := range codeBlockPattern.FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, codeBlock{language: match[1], text: match[2]})
	}
	return blocks
}

// parseShellLines returns nothing for a block in another language.
func (b codeBlock) parseShellLines() (lines []shellLine) {
	for line := range strings.Lines(strings.ReplaceAll(b.text, "\\\n", " ")) {
		text, hasPrompt := strings.CutPrefix(strings.TrimSpace(line), "$ ")
		switch {
		case text == "":
		case b.language == "sh", (b.language == "console" || b.language == "text") && hasPrompt:
			lines = append(lines, shellLine{text: text})
		case len(lines) > 0:
			last := &lines[len(lines)-1]
			last.outputLines = append(last.outputLines, text)
		}
	}
	return lines
}
