package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow/internal/visibility"
	"github.com/sqsflow/sqsflow/pipeline"
)

const (
	// The oldest Temporal server that the tests run on is 1.31.
	minServerMajor, minServerMinor = 1, 31
	// minHistoryRetention keeps a failed run's history over a weekend.
	minHistoryRetention = 72 * time.Hour

	temporalSettingsFix = "check TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE and the credentials for them"
)

// NewUnreachableFinding is the finding for a Temporal that could not be dialed.
func NewUnreachableFinding(err error) Finding {
	return Finding{Error, err.Error(), "start Temporal, or " + temporalSettingsFix}
}

// CheckTemporal checks that the namespace exists and that its runs can be listed, and then the settings
// of the server and the namespace. messageRetention is the longest retention of cfg's queues.
func CheckTemporal(ctx context.Context, cfg *pipeline.Config, temporal client.Client, namespace string, messageRetention time.Duration) []Finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	description, err := temporal.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: namespace})
	if errors.As(err, new(*serviceerror.NamespaceNotFound)) {
		return []Finding{{Error, fmt.Sprintf("Temporal has no namespace %s", namespace), "create it with `temporal operator namespace create`, or set TEMPORAL_NAMESPACE"}}
	}
	if err != nil {
		return []Finding{{Error, fmt.Sprintf("describe namespace %s: %v", namespace, err), temporalSettingsFix}}
	}
	if _, err := temporal.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{PageSize: 1, Query: "TaskQueue = " + visibility.Quote(cfg.TaskQueue)}); err != nil {
		return []Finding{{Error, fmt.Sprintf("list runs in namespace %s: %v", namespace, err), temporalSettingsFix}}
	}
	system, _ := temporal.WorkflowService().GetSystemInfo(ctx, &workflowservice.GetSystemInfoRequest{}) // a proxy may not implement it
	return append([]Finding{
		newOKFinding("Temporal answers for namespace %s", namespace),
		checkServerVersion(system.GetServerVersion()),
		checkEagerStart(description.GetNamespaceInfo().GetCapabilities().GetEagerWorkflowStart()),
		checkHistoryRetention(cfg, namespace, description.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration(), messageRetention),
	}, describeFairness(cfg)...)
}

// describeFairness names the server setting that `tenant` needs. No API reports its value.
func describeFairness(cfg *pipeline.Config) []Finding {
	if !slices.ContainsFunc(sortPipelines(cfg), (*pipeline.Pipeline).HasTenant) {
		return nil
	}
	return []Finding{newOKFinding("`tenant` applies in task queues and pools only if the server has matching.enableFairness: true, which check cannot read; " +
		"`sqsflow dev` sets it, and Temporal Cloud has it as a setting of the namespace")}
}

func checkServerVersion(version string) Finding {
	minimum := fmt.Sprintf("%d.%d", minServerMajor, minServerMinor)
	var major, minor int
	switch _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); {
	case err != nil:
		return Finding{Warning, "the Temporal server does not report its version", "make sure that it is " + minimum + " or later"}
	case major < minServerMajor || major == minServerMajor && minor < minServerMinor:
		return Finding{Warning, fmt.Sprintf("the Temporal server's version is %s, below the supported minimum of %s", version, minimum), "upgrade the server"}
	}
	return newOKFinding("the Temporal server's version is %s, and the minimum is %s", version, minimum)
}

func checkEagerStart(isEnabled bool) Finding {
	if isEnabled {
		return newOKFinding("eager workflow starts are on")
	}
	return Finding{
		Warning, "eager workflow starts are off, so each job takes an extra round trip through its task queue",
		"set system.enableEagerWorkflowStart to true in the server's dynamic config",
	}
}

func checkHistoryRetention(cfg *pipeline.Config, namespace string, retention, messageRetention time.Duration) Finding {
	minimum, risk := minHistoryRetention, "`list` and the Temporal UI lose a failed run long before its dead-letter message expires"
	if cfg.Results == "" && messageRetention > retention {
		minimum, risk = max(minimum, messageRetention), fmt.Sprintf("without `results` a completed job runs again if a duplicate arrives later, and a queue keeps messages for %s", messageRetention)
	}
	message := fmt.Sprintf("namespace %s keeps a closed run for %s", namespace, retention)
	if retention >= minimum {
		return Finding{Level: OK, Message: message}
	}
	return Finding{Warning, message + ": " + risk, fmt.Sprintf("raise it to at least %s, as with `temporal operator namespace update --namespace %s --retention %[1]s`", minimum, namespace)}
}
