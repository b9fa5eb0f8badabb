// Package cli is the sqsflow command line. A program with Go steps of its own
// gets every command by calling Main.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/internal/reaper"
	"github.com/sqsflow/sqsflow/pipeline"
)

// Exit codes.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// Options are what a program adds to the command line. The zero value works.
type Options struct {
	// Steps are the functions that the config's `go` steps may name.
	Steps []sqsflow.GoStep
	// Commands are the constructors of additional commands.
	Commands []func(*App) *cobra.Command
	// ConfigureClient edits the Temporal client options of every command, after the environment or --local has set them.
	ConfigureClient func(*client.Options) error
	// ConfigureService edits the options of `run`, such as Worker and ConfigureStart, after its flags have set them.
	ConfigureService func(*sqsflow.Options)
}

// builtinCommands are the commands that every program has.
var builtinCommands = []func(*App) *cobra.Command{
	newInitCommand,
	newCancelCommand,
	newCheckCommand,
	newDeleteCommand,
	newDLQCommand,
	newExplainCommand,
	newListCommand,
	newPauseCommand,
	newRerunCommand,
	newResolveCommand,
	newResultCommand,
	newResumeCommand,
	newRunCommand,
	newSchemaCommand,
	newSetupCommand,
	newShowCommand,
	newSignalCommand,
	newStatusCommand,
	newSubmitCommand,
	newTestCommand,
	newVersionCommand,
}

// Main runs the process's command line and exits. The first SIGINT or SIGTERM
// starts a graceful shutdown, and a second one terminates the process. As PID 1, it
// also reaps orphaned processes.
func Main(opts Options) {
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restoreSignals)
	os.Exit(reaper.Run(func() int { return opts.Run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr) }))
}

// Run runs one command line, given without the program's name, and returns its
// exit code: 0 for success, 1 for a failure, 2 for bad usage or a bad config.
func (o Options) Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	app := &App{Stdin: stdin, Stdout: stdout, Stderr: stderr, options: o}
	root := app.newRootCommand()
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra would read os.Args.

	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		// Cobra checks these only after this hook.
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups(), app.initLogger())
		parsed = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	fmt.Fprintf(stderr, "%s: %s\n", root.Name(), sanitizeText(err.Error()))
	if !parsed {
		fmt.Fprintf(stderr, "See `%s --help`.\n", cmd.CommandPath())
		return exitUsage
	}
	if errors.As(err, new(usageError)) || errors.As(err, new(*pipeline.ConfigError)) {
		return exitUsage
	}
	return exitFailure
}

func (a *App) newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "sqsflow",
		Short:         "Run durable, multi-step jobs from SQS queues",
		Version:       readBuildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(a.Stdin)
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)
	a.addFlags(root)
	for _, newCommand := range builtinCommands {
		root.AddCommand(newCommand(a))
	}
	for _, newCommand := range a.options.Commands {
		root.AddCommand(newCommand(a))
	}
	return root
}

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usagef formats an error as fmt.Errorf does, and makes it a usage error, whose exit code is 2.
func Usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}
