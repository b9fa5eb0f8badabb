// Package dev implements the dev command: it starts the local stack, runs a
// service on it, and reloads the config file when it changes.
package dev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/cli"
	"github.com/sqsflow/sqsflow/internal/dev/local"
	"github.com/sqsflow/sqsflow/internal/dev/local/journal"
	"github.com/sqsflow/sqsflow/pipeline"
)

type commandFlags struct {
	inMemory, stackOnly, hasConfigFlag bool
	// requiredPorts are those that flags set. preferredPorts are the defaults for the others.
	requiredPorts, preferredPorts local.Ports
}

// Command returns the dev command.
func Command(app *cli.App) *cobra.Command {
	var f commandFlags
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run the config on a local stack, and reload it on save",
		Long: `Start SQS, S3, Temporal and the Temporal UI on loopback, create what the config
names, and run it. Saving the config reloads it. Other commands reach the stack
with --local, and other tools with the settings in .sqsflow/env.

Queues, histories and results are kept in .sqsflow/ beside the config. A queue
URL maps to the local queue of the same name. Steps call the URLs that they name.`,
		Example: "  sqsflow dev\n  sqsflow dev --in-memory",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().BoolVar(&f.inMemory, "in-memory", false, "start empty, and store no state")
	cmd.Flags().BoolVar(&f.stackOnly, "stack-only", false, "run no jobs; leave that to another process's 'run --local'")
	cmd.Flags().IntVar(&f.requiredPorts.Temporal, "temporal-port", 0, "Temporal's `PORT`, or 0 for any (default 7233 if it is free)")
	cmd.Flags().IntVar(&f.requiredPorts.UI, "ui-port", 0, "the Temporal UI's `PORT`, or 0 for any (default 8233 if it is free)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		f.hasConfigFlag = cmd.Flags().Changed("config")
		if !cmd.Flags().Changed("temporal-port") {
			f.preferredPorts.Temporal = 7233
		}
		if !cmd.Flags().Changed("ui-port") {
			f.preferredPorts.UI = 8233
		}
		err := runDev(cmd.Context(), app, f)
		if cmd.Context().Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	return cmd
}

func runDev(ctx context.Context, app *cli.App, f commandFlags) (err error) {
	// The watcher reads the file before it is loaded, so that it detects a save between the two reads.
	watcher := newFileWatcher(app.ConfigPath())
	var cfg *pipeline.Config
	if _, err := os.Stat(app.ConfigPath()); !f.stackOnly || !errors.Is(err, fs.ErrNotExist) {
		if cfg, err = app.Config(); err != nil {
			return err
		}
	}
	// The lock covers --in-memory too, which also writes the env file. The OS releases it when the process exits.
	stateDir := filepath.Dir(app.EnvPath())
	lock, err := journal.Open(filepath.Join(stateDir, "lock"), "lock/1")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := os.WriteFile(filepath.Join(stateDir, ".gitignore"), []byte("*\n"), 0o600); err != nil {
		return err
	}
	opts := local.Options{Dir: stateDir, Ports: f.requiredPorts, PreferredPorts: f.preferredPorts, UI: true, Logger: app.Logger()}
	if f.inMemory {
		opts.Dir = ""
	}
	stack, err := local.Start(ctx, opts)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stack.Close()) }()
	defer func() {
		// Another stack may reuse the ports in the env file.
		if removeErr := os.Remove(app.EnvPath()); !errors.Is(removeErr, fs.ErrNotExist) {
			err = errors.Join(err, removeErr)
		}
	}()

	s := &session{app: app, stackOnly: f.stackOnly}
	if s.conn, err = publishEndpoints(app.EnvPath(), stack.Endpoints); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.stopService()) }()
	if cfg != nil {
		if err := s.applyConfig(ctx, cfg); err != nil {
			return err
		}
	}
	printBanner(app, f, stack.Endpoints)
	return s.watchConfig(ctx, watcher)
}

// publishEndpoints writes the env file for other commands, and sets the same variables in this
// process, so that the program of an exec step reaches the local servers and no real account.
func publishEndpoints(envPath string, e local.Endpoints) (sqsflow.Connection, error) {
	err := local.WriteEnv(filepath.Dir(envPath), e)
	for _, variable := range e.Env() {
		name, value, _ := strings.Cut(variable, "=")
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		return sqsflow.Connection{}, err
	}
	return sqsflow.FromEnvFile(envPath)
}

func printBanner(app *cli.App, f commandFlags, e local.Endpoints) {
	state, config := filepath.Dir(app.EnvPath()), ""
	if f.hasConfigFlag {
		config = fmt.Sprintf(" -c %q", app.ConfigPath())
	}
	if f.inMemory {
		state = "in memory"
	}
	next := "submit --local --wait" + config + " jobs.jsonl"
	if f.stackOnly {
		next = "run --local" + config
	}
	fmt.Fprintf(app.Stdout, `
  Temporal UI  %s
  Temporal     %s
  SQS          %s
  S3           %s
  State        %s
  Settings     %s (source it to point aws, temporal or an SDK here)

Next, in another terminal:
  sqsflow %s

Ready. Saving %s reloads it, and Ctrl-C stops.
`, e.UI, e.Temporal, e.SQS, e.S3, state, app.EnvPath(), next, app.ConfigPath())
}
