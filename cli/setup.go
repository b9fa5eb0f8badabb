package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/provision"
)

func newSetupCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Create the queues and the bucket that are missing",
		Long: `Create the config's queues, dead-letter queues, notify queues and bucket where
they are missing. New queues keep messages for 14 days and allow 1,000 receives, and
new FIFO queues have high throughput on.
An existing FIFO queue whose maxReceiveCount is below 100 gets 1,000, since a low
count breaks the order of a group. Nothing else that exists is changed.`,
		Example: "  sqsflow setup",
		Args:    cobra.NoArgs,
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := a.loadSession(cmd.Context())
		if err != nil {
			return err
		}
		resources, err := provision.EnsureResources(cmd.Context(), s.cfg, s.conn.SQS(), s.conn.S3())
		if *asJSON {
			return errors.Join(err, a.PrintJSON(resources))
		}
		t := a.newTable()
		for _, r := range resources {
			t.addRow(r.State, r.Kind, r.Name)
		}
		return errors.Join(err, t.Flush())
	}
	return cmd
}
