package stepkind

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/redact"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/results"
)

// exitPermanent is EX_DATAERR of sysexits.h.
const exitPermanent = 65

var (
	envNamePattern = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// interactivePattern matches programs that read stdin as key presses: on a "q", ffmpeg stops early with status 0.
	interactivePattern = regexp.MustCompile(`(?:^|[\s/;|&(])(ffmpeg|avconv|mplayer)(?:\.exe)?(?:$|\s)`)
)

// execSpec is a command that is run without a shell.
type execSpec struct {
	arguments []*expr.Template
	stdin     *expr.Template
	env       map[string]*expr.Template
	directory string
	// isStdinImplicit is set if the config has no `with`.
	isStdinImplicit bool
}

func parseExec(f yamlfield.Field, access yamlfield.Access) Spec {
	s := f.SectionOrShorthand("command", "with", "env", "dir")
	spec := &execSpec{stdin: parseWith(s, access), env: map[string]*expr.Template{}, directory: s.Get("dir").Text(), isStdinImplicit: !s.Get("with").IsSet()}
	command := s.Get("command").Require("[python3, step.py]")
	var sources []string
	for _, argument := range command.Items() {
		sources = append(sources, argument.Source())
		spec.arguments = append(spec.arguments, argument.TextTemplate(access))
	}
	switch {
	case command.IsEmptyList():
		command.Report("is empty", "list the program and its arguments")
	case command.IsScalar() && spec.arguments[0].Shape() != expr.ShapeProgram && len(strings.Fields(command.Source())) > 1:
		command.Report("is one text, and no shell will split it", "list the program and each argument, as in [python3, step.py]")
	case spec.isStdinImplicit && len(sources) > 1:
		arguments := strings.Join(sources[1:], " ")
		if m := interactivePattern.FindStringSubmatch(arguments); m != nil && !strings.Contains(arguments, "-nostdin") && !interactivePattern.MatchString(sources[0]) {
			command.Report(fmt.Sprintf("runs %s, which would read the job's JSON on stdin as key presses", m[1]), "pass it -nostdin, or set `with` to choose what stdin gets")
		}
	}
	for _, variable := range s.Get("env").Entries() {
		if !envNamePattern.MatchString(variable.Name) {
			variable.ReportCause(fmt.Sprintf("a variable cannot be named %q", variable.Name), "use letters, digits and _")
		}
		spec.env[variable.Name] = variable.TextTemplate(access.WithCredential(redact.IsSecretName(variable.Name)))
	}
	return Spec{findDownstream: findOwnDownstream, execute: spec.execute}
}

func (spec *execSpec) execute(ctx context.Context, c *call) (action.Output, error) {
	cmd, fields := spec.evalCommand(ctx, c)
	stdin, err := c.evalWith(ctx, spec.stdin, "exec", fields)
	if err != nil {
		return action.Output{}, err
	}
	if stdin = append(stdin, '\n'); spec.isStdinImplicit && interactivePattern.MatchString(filepath.Base(cmd.Args[0])) {
		stdin = nil
	}
	name := "command " + excerptHead(cmd.Args[0])

	// With a spool, a running program holds no memory, and its output is complete before any wait for memory.
	stdout := newSpool(ctx)
	defer stdout.release()
	result, err := runInProcessGroup(ctx, cmd, stdin, stdout)
	switch {
	case errors.Is(err, syscall.E2BIG):
		return action.Output{}, failure.New(results.ReasonTooLarge, "the arguments of %s are too long for the system; pass large values in `with`", name)
	case err != nil:
		// Another worker may have the program, so this is retried.
		return action.Output{}, &failure.Error{Detail: fmt.Sprintf("%s did not start: %s", name, excerptHead(err.Error())), Effect: failure.EffectNone}
	case findLimitReason(result.readErr) != "":
		f := newAppliedError(results.ReasonTooLarge, "the output of %s is too large: %v", name, result.readErr)
		if result.exitErr != nil { // it was killed before it finished
			f.Effect = failure.EffectUnknown
		}
		return action.Output{}, f
	case result.readErr != nil:
		return action.Output{}, fmt.Errorf("read the output of %s: %w", name, result.readErr)
	case result.exitErr != nil:
		f := &failure.Error{Detail: appendExcerpt(fmt.Sprintf("%s ended with %v", name, result.exitErr), excerptTail(string(result.stderr)))}
		if cmd.ProcessState.ExitCode() == exitPermanent {
			f.Reason = results.ReasonRefused
		}
		return action.Output{}, f
	case result.stdoutSize == 0 && result.isFlushInterrupted:
		return action.Output{}, newAppliedError("", "%s exited with status 0, but its stdout was still empty and open when the attempt ended: %v", name, context.Cause(ctx))
	}
	return readProgramOutput(ctx, name, io.NewSectionReader(stdout, 0, result.stdoutSize))
}

func readProgramOutput(ctx context.Context, name string, stdout *io.SectionReader) (action.Output, error) {
	data, err := readValueBytes(ctx, stdout, stdout.Size())
	switch {
	case findLimitReason(err) != "":
		return action.Output{}, newAppliedError(results.ReasonTooLarge, "the output of %s is too large: %v", name, err)
	case err != nil:
		return action.Output{}, fmt.Errorf("read the output of %s: %w", name, err)
	case len(bytes.TrimSpace(data)) == 0:
		return action.Output{JSON: json.RawMessage("null")}, nil
	}
	output, err := plainJSON.convertToJSON(data)
	if err != nil {
		return action.Output{}, newAppliedError(findLimitReason(err), "%s must print JSON to stdout and logs to stderr, but %v", name, err)
	}
	return action.Output{JSON: output}, nil
}

// evalCommand also returns the fields of the request that it has evaluated.
func (spec *execSpec) evalCommand(ctx context.Context, c *call) (*exec.Cmd, map[string]any) {
	argv, command := make([]string, len(spec.arguments)), make([]any, len(spec.arguments))
	for i, t := range spec.arguments {
		argv[i] = c.eval(ctx, t.Text)
		command[i] = argv[i]
		if strings.ContainsRune(argv[i], 0) {
			c.rejectValue("argument %d of the command holds a NUL byte", i)
		}
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = spec.directory
	cmd.Env = append(cmd.Environ(),
		"SQSFLOW_WORK_ID="+c.Scope.WorkID,
		"SQSFLOW_IDEMPOTENCY_KEY="+c.Scope.IdempotencyKey,
		"SQSFLOW_UNDOING_KEY="+c.Scope.UndoingKey,
		"SQSFLOW_ATTEMPT="+strconv.Itoa(c.Attempt))
	for name, value := range readTraceContext(ctx) {
		cmd.Env = append(cmd.Env, strings.ToUpper(name)+"="+value)
	}
	variables := map[string]string{}
	for name, t := range spec.env {
		text := c.eval(ctx, t.Text)
		if strings.ContainsRune(text, 0) {
			c.rejectValue("the command's variable %s holds a NUL byte", name)
		}
		cmd.Env, variables[name] = append(cmd.Env, name+"="+text), text
	}
	env := describeValues(spec.env, func(name string) string { return variables[name] }, redact.IsSecretName)
	return cmd, map[string]any{"command": command, "env": env, "dir": spec.directory}
}
