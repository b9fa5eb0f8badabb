package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/results"
)

func newSignalCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "signal ID STEP [JSON]",
		Short: "Send a signal to a step that waits for one",
		Long: `Send a JSON value, from the command line or standard input, to a wait_for_signal step.
A signal that arrives before the step waits is buffered. Sending one again is safe.`,
		Example: `  sqsflow signal order.42 approval '{"approved": true}'
  sqsflow signal claim.7 'pages[3].review' < review.json`,
		Args:              cobra.RangeArgs(2, 3),
		ValidArgsFunction: a.completeJobArgs(2),
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		value, err := a.readSignalValue(args[2:])
		if err != nil {
			return err
		}
		return a.withSession(func(cmd *cobra.Command, s *session, args []string) error {
			client, err := sqsflow.NewClient(s.cfg, s.conn, s.jobs.Temporal)
			if err != nil {
				return err
			}
			result, err := client.Signal(cmd.Context(), args[0], args[1], value)
			if refusal, ok := errors.AsType[*sqsflow.SignalError](err); ok && refusal.Reason == results.ReasonBadSignal {
				return usageError{err}
			} else if err != nil {
				return err
			}
			if *asJSON {
				return a.PrintJSON(result)
			}
			_, err = fmt.Fprintf(a.Stdout, "%s: %s\n", result.Status, sanitizeLine(result.Detail))
			return err
		})(cmd, args)
	}
	return cmd
}

// readSignalValue returns the JSON in args or, if that is empty, in stdin. An absent value is
// never taken for null, so that a failed command earlier in a shell pipeline sends no signal.
func (a *App) readSignalValue(args []string) (data json.RawMessage, err error) {
	if len(args) > 0 && args[0] != "-" {
		data = json.RawMessage(args[0])
	} else if file, ok := a.Stdin.(*os.File); !ok || len(args) > 0 || !term.IsTerminal(int(file.Fd())) {
		if data, err = io.ReadAll(io.LimitReader(a.Stdin, jsonvalue.MaxValueBytes+1)); err != nil {
			return nil, fmt.Errorf("read the signal's value from stdin: %w", err)
		}
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, Usagef("the signal has no value: give JSON as the third argument or on stdin, or give null")
	}
	if _, err := jsonvalue.Decode(data); err != nil {
		return nil, Usagef(`the signal's value: %w; quote it for the shell, as in '{"approved": true}' or '"text"'`, err)
	}
	return data, nil
}
