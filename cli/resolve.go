package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
)

func newResolveCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resolve ID STEP",
		Short: "Record what you found or did about a step",
		Long: `Record what you found or did about a step of a closed job. Nothing is called.
Afterwards, 'dlq redrive ID' continues the job, and 'dlq delete ID' gives it up.

  --undone     You have reversed the step's effect. A redrive calls the step again.
  --no-effect  A call whose outcome was unknown had no effect. A redrive calls the step again.
  --output     Such a call succeeded with this output. A redrive goes on without calling it.`,
		Example: `  sqsflow resolve order.42 charge --undone
  sqsflow resolve order.42 charge --output '{"id": "ch_1"}'
  sqsflow resolve mailing.7 'send[3]' --no-effect`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.completeJobArgs(2),
	}
	flags := cmd.Flags()
	isUndone := flags.Bool("undone", false, "the step's effect has been reversed")
	hasNoEffect := flags.Bool("no-effect", false, "the step's call had no effect")
	outputText := flags.String("output", "", "the step's call succeeded with this `JSON`; - reads it from stdin")
	cmd.MarkFlagsOneRequired("undone", "no-effect", "output")
	cmd.MarkFlagsMutuallyExclusive("undone", "no-effect", "output")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var output json.RawMessage
		if flags.Changed("output") {
			output, err = a.readOutputFlag(*outputText)
		} else if !*isUndone && !*hasNoEffect {
			err = Usagef("--undone and --no-effect must be true if they are given")
		}
		if err != nil {
			return err
		}
		return a.withSession(func(cmd *cobra.Command, s *session, args []string) (err error) {
			var resolved []jobs.ResolvedCall
			subject := "outcome"
			if *isUndone {
				subject = "undo"
				resolved, err = s.jobs.ResolveUndos(cmd.Context(), args[0], args[1])
			} else {
				resolved, err = s.jobs.ResolveCalls(cmd.Context(), args[0], args[1], output)
			}
			if err != nil {
				return err
			}
			if *asJSON {
				return a.PrintJSON(resolved)
			}
			for _, call := range resolved {
				fmt.Fprintf(a.Stdout, "resolved the %s of %s g%d\n", subject, sanitizeLine(call.Step), call.Generation)
			}
			a.Notef("`sqsflow dlq redrive %[1]s` continues the job, and `sqsflow dlq delete %[1]s` gives it up", args[0])
			return nil
		})(cmd, args)
	}
	return cmd
}

// readOutputFlag returns the value of --output as compact JSON.
func (a *App) readOutputFlag(text string) (_ json.RawMessage, err error) {
	data := []byte(text)
	if text == "-" {
		if data, err = io.ReadAll(io.LimitReader(a.Stdin, jsonvalue.MaxValueBytes+1)); err != nil {
			return nil, fmt.Errorf("read --output from stdin: %w", err)
		}
	}
	var compact bytes.Buffer
	if err = jsonvalue.Validate(data); err == nil {
		err = json.Compact(&compact, data)
	}
	if err != nil {
		return nil, Usagef(`--output: %w; quote it for the shell, as in '{"id": 1}' or '"text"'`, err)
	}
	return compact.Bytes(), nil
}
