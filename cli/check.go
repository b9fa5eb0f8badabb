package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/clients"
	"github.com/sqsflow/sqsflow/internal/ops/preflight"
	"github.com/sqsflow/sqsflow/pipeline"
)

type checkReport struct {
	Findings []preflight.Finding `json:"findings"`
	Costs    []preflight.Cost    `json:"costs"`
}

func newCheckCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check the config and what it depends on",
		Long: `Check the config, the environment, the queues, the bucket and Temporal, and estimate
what a job costs. No message is sent, received or deleted. The exit code is 1 if
anything would stop jobs from running; warnings leave it at 0. With --only or --pool, the
environment and the Go steps are checked as run checks them with that flag.`,
		Example: "  sqsflow check\n  sqsflow check --offline -c staging.yaml",
		Args:    cobra.NoArgs,
	}
	offline := cmd.Flags().Bool("offline", false, "check only what needs no connection")
	role := a.addRoleFlags(cmd)
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := a.Config()
		if err != nil {
			return err
		}
		roles := pipeline.Roles{Bridge: role.only == "bridge" || role.only == "" && len(role.pools) == 0, Worker: role.only != "bridge", Pools: role.pools}
		findings := preflight.CheckConfig(cfg, roles, a.options.Steps)
		if !*offline {
			serverFindings, err := a.checkServers(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			findings = append(findings, serverFindings...)
		}
		report := checkReport{findings, preflight.EstimateCosts(cfg)}
		if *asJSON {
			err = a.PrintJSON(report)
		} else {
			err = a.printCheck(report)
		}
		failed := slices.DeleteFunc(findings, func(f preflight.Finding) bool { return f.Level != preflight.Error })
		if len(failed) > 0 {
			err = errors.Join(err, fmt.Errorf("found %s", formatCount(len(failed), "error")))
		}
		return err
	}
	return cmd
}

func (a *App) checkServers(ctx context.Context, cfg *pipeline.Config) ([]preflight.Finding, error) {
	s, err := a.newSession(ctx, cfg)
	if err != nil {
		return nil, err
	}
	sqsClient := s.conn.SQS()
	findings := preflight.CheckQueues(ctx, cfg, sqsClient)
	if s.store != nil {
		findings = append(findings, preflight.CheckStore(ctx, cfg, s.store))
	}
	if err := clients.ProbeConverter(s.conn.Temporal.DataConverter); err != nil {
		findings = append(findings, preflight.Finding{Level: preflight.Error, Message: err.Error(), Fix: "check TEMPORAL_CODEC_ENDPOINT and TEMPORAL_CODEC_AUTH"})
	}
	if err := s.dialTemporal(ctx); err != nil {
		return append(findings, preflight.NewUnreachableFinding(err)), nil
	}
	defer s.close()
	temporalFindings := preflight.CheckTemporal(ctx, cfg, s.jobs.Temporal, s.conn.Namespace(), preflight.FindLongestRetention(ctx, cfg, sqsClient))
	if findings = append(findings, temporalFindings...); preflight.JoinErrors(temporalFindings) != nil {
		return findings, nil
	}
	clashes, err := s.findClashes(ctx)
	return append(findings, clashes...), err
}

func (a *App) printCheck(report checkReport) error {
	t := a.newTable()
	for _, f := range report.Findings {
		t.addRow(f.Level, f.Message)
		if f.Fix != "" {
			t.addRow(" ", "fix: "+f.Fix)
		}
	}
	t.addRow()
	t.addRow("COST PER JOB", "TEMPORAL ACTIONS", "S3 PUTS AND LISTS", "S3 GETS")
	for _, c := range report.Costs {
		t.addRow(c.Pipeline, c.Actions, c.S3Writes, c.S3Reads)
		for _, r := range c.Repeats {
			t.addRow(fmt.Sprintf("  + each %s of %s", r.Unit, r.Step), r.Actions, r.S3Writes, r.S3Reads)
		}
	}
	t.addRow()
	t.addRow("These are estimates for a job with no retries. A workflow of your own adds its own Actions.")
	t.addRow("SQS takes from 0.2 requests a job, under load, to 2 for a lone one, plus lease renewals.")
	return t.Flush()
}
