package harness

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
)

// childVariable is set in the environment of every process that this package starts.
const childVariable = "SQSFLOW_HARNESS_CHILD"

// Program is the argv that starts sqsflow, before its command and flags.
type Program []string

// Self returns the running program. Its main or TestMain must call cli.Main if IsChild reports true.
func Self() (Program, error) {
	path, err := os.Executable()
	return Program{path}, err
}

// IsChild reports whether this package started the current process.
func IsChild() bool { return os.Getenv(childVariable) != "" }

// CommandRunner runs commands in a directory, with no server endpoints configured.
// It is for `dev`, which starts its own servers, and for --local.
type CommandRunner struct {
	Program Program
	Dir     string
	// Env adds K=V variables.
	Env []string
}

// connectionVariable matches the inherited variables that could point a command at real servers.
var connectionVariable = regexp.MustCompile(`^(AWS|TEMPORAL|OTEL)_`)

// Command returns a command for the caller to run. It inherits no AWS, Temporal or OpenTelemetry settings.
func (r CommandRunner) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, r.Program[0], slices.Concat(r.Program[1:], args)...)
	cmd.Dir, cmd.SysProcAttr = r.Dir, newSysProcAttr()
	cmd.Env = slices.Concat(slices.DeleteFunc(os.Environ(), connectionVariable.MatchString), []string{
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true",
		childVariable + "=1",
	}, r.Env)
	return cmd
}

// Spawn starts a long-running command, with its output in a new file in logDir. The caller must stop it.
func (r CommandRunner) Spawn(logDir string, args ...string) (*Process, error) {
	return startProcess(args[0]+"-"+rand.Text()[:8], r.Command(context.Background(), args...), logDir)
}

// Command returns an sqsflow command with the harness's config and servers, for the
// caller to run. Its calls to the downstream have the Caller "command".
func (h *Harness) Command(ctx context.Context, args ...string) *exec.Cmd {
	return h.newCommand(ctx, h.environment.Program, "command", h.environment.Endpoints, args)
}

func (h *Harness) newCommand(ctx context.Context, program Program, caller string, e loopback.Endpoints, args []string) *exec.Cmd {
	env := slices.Concat(e.Env(), []string{"AWS_CA_BUNDLE=" + h.environment.CAFile, "DOWNSTREAM=" + h.Downstream.URL(caller)}, h.env)
	runner := CommandRunner{Program: program, Dir: cmp.Or(h.environment.WorkDir, h.Dir), Env: env}
	return runner.Command(ctx, append([]string{"-c", h.ConfigPath()}, args...)...)
}

// Output runs a command and returns its stdout. If the exit code is not 0,
// the error wraps an *exec.ExitError and includes stderr.
func (h *Harness) Output(ctx context.Context, args ...string) (string, error) {
	var stdout, stderr strings.Builder
	cmd := h.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("sqsflow %s: %w: %s", strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return stdout.String(), nil
}
