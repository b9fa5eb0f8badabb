package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sqsflow/sqsflow/internal/ops/jobfile"
	"github.com/sqsflow/sqsflow/internal/ops/submit"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/pipeline"
)

// submitGCPercent keeps the heap close to the size of a large file's index. The default would double it.
const submitGCPercent = 15

type submitInvocation struct {
	*App
	queue, format, group, out string
	attributes                []string
	wait, dryRun, literalKeys bool
	timeout                   time.Duration
	asJSON                    *bool
}

func newSubmitCommand(a *App) *cobra.Command {
	c := &submitInvocation{App: a}
	cmd := &cobra.Command{
		Use:   "submit [FILE]",
		Short: "Send a file of jobs",
		Long: `Send a message for each job in a JSON, JSON Lines or CSV file, or in standard input,
and print the work IDs. Every row is checked before any is sent. Submitting a file
again is safe: finished jobs are not run again, and failed ones are retried.`,
		Example: `  sqsflow submit jobs.jsonl --wait
  sqsflow submit orders.csv --group '${ .input.customer }' --wait --out results.csv
  echo '{"id": 1}' | sqsflow submit`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.submitFile(cmd.Context(), append(args, "-")[0])
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&c.queue, "queue", "", "send to the queue `NAME`; needed if the config has several")
	addEnumFlag(cmd, flags, &c.format, "format", "", "the file's format (default: from its name or content)", "json", "jsonl", "csv", "text")
	flags.StringVar(&c.group, "group", "", "each message's group, as an `EXPRESSION` (default: the work ID on a FIFO queue, and otherwise the pipeline's tenant)")
	flags.StringArrayVar(&c.attributes, "attribute", nil, "put the attribute `NAME=VALUE` on each message; may be repeated")
	flags.BoolVar(&c.literalKeys, "literal-keys", false, "accept CSV keys that a spreadsheet seems to have changed, such as 101.0")
	flags.BoolVar(&c.wait, "wait", false, "wait for the jobs and print their results")
	flags.DurationVar(&c.timeout, "timeout", 0, "stop waiting after this long; the jobs continue")
	flags.StringVar(&c.out, "out", "", "write a row per input to `FILE`: CSV if it ends in .csv, else JSON Lines")
	flags.BoolVar(&c.dryRun, "dry-run", false, "check the file and print the work IDs, without connecting")
	c.asJSON = addJSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("wait", "dry-run")
	a.completeFromConfig(cmd, "queue", listQueueNames)
	return cmd
}

func (c *submitInvocation) submitFile(ctx context.Context, path string) (err error) {
	cfg, err := c.Config()
	if err != nil {
		return err
	}
	opts, err := c.buildOptions(cfg, path)
	if err != nil {
		return err
	}
	input, err := c.openInput(path)
	if err != nil {
		return err
	}
	defer input.Close()
	report, err := c.newReport(input)
	if err != nil {
		return err
	}
	defer report.removeTempFile()

	defer debug.SetGCPercent(debug.SetGCPercent(submitGCPercent))
	submission, err := submit.Read(ctx, input, opts)
	if err != nil {
		return wrapFileError(path, err)
	}
	defer func() { err = errors.Join(err, submission.Close()) }()

	if c.dryRun {
		c.Notef("would send %s to %s", describeSubmission(submission), sqsx.QueueName(opts.Queue.Name))
		return report.writeOutcomes(submission)
	}
	session, err := c.newSession(ctx, cfg)
	if err != nil {
		return err
	}
	err = c.sendAndWait(ctx, session, opts, submission)
	if submission.SentCount() == 0 {
		return wrapFileError(path, err)
	}
	return errors.Join(err, report.writeOutcomes(submission))
}

func (c *submitInvocation) buildOptions(cfg *pipeline.Config, path string) (submit.Options, error) {
	opts := submit.Options{
		Config: cfg, Format: cmp.Or(jobfile.Format(c.format), jobfile.FormatFromExtension(path)), LiteralKeys: c.literalKeys,
		Attributes: map[string]string{}, PrintNote: func(note string) { c.Notef("note: %s", note) },
	}
	if c.timeout < 0 || (c.timeout > 0 && !c.wait) {
		return opts, Usagef("--timeout must be positive, and requires --wait")
	}
	var err error
	if opts.Queue, err = c.selectQueue(cfg); err != nil {
		return opts, err
	}
	for _, attribute := range c.attributes {
		name, value, _ := strings.Cut(attribute, "=")
		if name == "" || value == "" {
			return opts, Usagef("--attribute %q is not of the form NAME=VALUE", attribute)
		}
		opts.Attributes[name] = value
	}
	if err := sqsx.CheckAttributes(opts.Attributes); err != nil {
		return opts, Usagef("--attribute: %w", err)
	}
	reads := cfg.MessageReads(opts.Queue)
	switch {
	case strings.HasPrefix(c.group, "."):
		return opts, Usagef("--group would take %s as one group's name; for an expression, write '${ %s }'", c.group, c.group)
	case c.group != "":
		if opts.Group, err = pipeline.NewTemplate(c.group); err != nil {
			return opts, Usagef("--group: %w", err)
		}
	case reads.Group && sqsx.IsFIFO(opts.Queue.Name):
		return opts, Usagef("the config reads .message.group, so give each message's group with --group")
	}
	if reads.ID {
		opts.PrintNote("the config reads .message.id, so submitting this file again may make new jobs")
	}
	return opts, nil
}

func (c *submitInvocation) selectQueue(cfg *pipeline.Config) (*pipeline.Queue, error) {
	q, err := submit.SelectQueue(cfg, c.queue)
	if errors.Is(err, submit.ErrAmbiguousQueue) {
		return nil, Usagef("%w with --queue; the config has %s", err, strings.Join(listQueueNames(cfg), ", "))
	} else if err != nil {
		return nil, usageError{err}
	}
	return q, nil
}

func (c *submitInvocation) openInput(path string) (io.ReadCloser, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, usageError{err}
		}
		return file, nil
	}
	file, ok := c.Stdin.(*os.File)
	if !ok {
		return io.NopCloser(c.Stdin), nil
	}
	if term.IsTerminal(int(file.Fd())) {
		return nil, Usagef("name a file of jobs, or pipe them in")
	}
	return file, nil
}

// wrapFileError turns an error in the file's content into a usage error that names the file.
func wrapFileError(path string, err error) error {
	if !errors.As(err, new(*jobfile.Error)) && !errors.Is(err, submit.ErrEmpty) {
		return err
	}
	if path == "-" {
		path = "standard input"
	}
	return Usagef("nothing was sent from %s:\n%w", path, err)
}

func describeSubmission(s *submit.Submission) string {
	if s.JobCount() == s.RowCount() {
		return formatCount(s.JobCount(), "job")
	}
	return fmt.Sprintf("%s (%s)", formatCount(s.RowCount(), "message"), formatCount(s.JobCount(), "job"))
}

func (c *submitInvocation) sendAndWait(ctx context.Context, session *session, opts submit.Options, s *submit.Submission) error {
	servers := submit.Servers{SQS: session.conn.SQS()}
	if c.wait { // Dial first, so that a wrong address fails the command before it sends anything.
		if err := session.dialTemporal(ctx); err != nil {
			return err
		}
		defer session.close()
		servers.Temporal, servers.Results = session.jobs, session.store
	}
	sendProgress := c.newProgress("sending", s.RowCount())
	err := s.Send(ctx, servers.SQS, sendProgress.add)
	sendProgress.finish()
	if err != nil {
		return fmt.Errorf("%w; %d of %s were sent, and submitting the file again is safe", err, s.SentCount(), formatCount(s.RowCount(), "message"))
	}
	c.Notef("sent %s to %s", describeSubmission(s), sqsx.QueueName(opts.Queue.Name))
	if !c.wait {
		return nil
	}
	return c.waitForJobs(ctx, servers, s)
}

func (c *submitInvocation) waitForJobs(ctx context.Context, servers submit.Servers, s *submit.Submission) error {
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	waitProgress := c.newProgress("waiting", s.JobCount())
	summary, err := s.Wait(ctx, servers, waitProgress.add)
	waitProgress.finish()
	for edited, n := range summary.Edited {
		c.Notef("note: step %s of %s was edited after it ran for %s, whose results are kept; `sqsflow rerun ID --from %s` runs it again",
			edited.Step, edited.Pipeline, formatCount(n, "job"), edited.Step)
	}
	counts := fmt.Sprintf("%d completed, %d failed", summary.Completed, summary.Failed)
	if summary.Superseded > 0 {
		counts += fmt.Sprintf(", %d superseded", summary.Superseded)
	}
	c.Notef("%s", counts)
	switch unfinishedCount := s.JobCount() - summary.CountJobs(); {
	case err != nil:
		return fmt.Errorf("stopped waiting for %s, which will continue: %w", formatCount(unfinishedCount, "job"), err)
	case summary.Failed > 0:
		return fmt.Errorf("%d of %s failed; `sqsflow explain ID` shows why", summary.Failed, formatCount(s.JobCount(), "job"))
	}
	return nil
}
