package cli

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/pipeline"
)

var (
	//go:embed starter/sqsflow.yaml
	starterConfig []byte
	//go:embed starter/jobs.jsonl
	starterJobs []byte
	//go:embed starter/sqsflow.test.yaml
	starterTests []byte
)

func newInitCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Write a starter config, with tests and some jobs",
		Long: `Write a starter config, and beside it sqsflow.test.yaml, jobs.jsonl and, for editors,
sqsflow.schema.json. They run as they are under 'sqsflow test' and 'sqsflow dev'.
If any of these files exists, nothing is written.`,
		Example: "  sqsflow init && sqsflow test",
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return a.writeStarterFiles() },
	}
}

func (a *App) writeStarterFiles() error {
	dir := filepath.Dir(a.configPath)
	jobsPath := filepath.Join(dir, "jobs.jsonl")
	files := []struct {
		path string
		data []byte
	}{
		{a.configPath, starterConfig},
		{filepath.Join(dir, "sqsflow.test.yaml"), starterTests},
		{filepath.Join(dir, "sqsflow.schema.json"), pipeline.GenerateSchema()},
		{jobsPath, starterJobs},
	}
	var paths []string
	for _, file := range files {
		if _, err := os.Lstat(file.path); err == nil {
			return fmt.Errorf("%s exists, so nothing was written: move it, or choose another directory with -c DIRECTORY/sqsflow.yaml", file.path)
		}
		paths = append(paths, file.path)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for _, file := range files {
		if err := createFile(file.path, file.data); err != nil {
			return err
		}
	}
	configFlag := ""
	if a.configPath != defaultConfigPath {
		configFlag = fmt.Sprintf(" -c %q", a.configPath)
	}
	_, err := fmt.Fprintf(a.Stdout, `Wrote %s and %s. Next:

  sqsflow test%[3]s
  sqsflow dev%[3]s

and in another terminal:

  sqsflow submit --local --wait%[3]s %[2]s
`, strings.Join(paths[:len(paths)-1], ", "), jobsPath, configFlag)
	return err
}

// createFile fails if path exists.
func createFile(path string, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Close())
}
