package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.temporal.io/api/serviceerror"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

// signalMessage is a signal as its sender writes it. Only an approval passes `expect`.
type signalMessage struct {
	WorkID string `json:"work_id"`
	Step   string `json:"step"`
	Value  struct {
		IsApproved bool `json:"approved"`
	} `json:"value"`
}

// sendSignals calls j back, as a reviewer's service would: before or after j begins to wait, through the
// queue or through Temporal. It sends a signal that must be rejected, and then the approval twice.
func (r *runner) sendSignals(ctx context.Context, j job, serial int) {
	message := signalMessage{WorkID: fmt.Sprintf("%s-%s.%d", j.Kind, r.harness.ID, j.ID), Step: "approval"}
	send := func() (bool, error) {
		if j.ID%2 == 0 {
			body, err := json.Marshal(message)
			return r.harness.Queues[signalQueue].Send(ctx, string(body)) == nil, err
		}
		err := r.harness.Temporal.SignalWorkflow(ctx, message.WorkID, "", "sqsflow.signal", message)
		_, isClosed := errors.AsType[*serviceerror.NotFound](err)
		return err == nil || isClosed, nil
	}
	// These fail only when ctx ends, and so does the soak.
	_ = harness.Sleep(ctx, time.Duration(serial%3)*500*time.Millisecond)
	for _, message.Value.IsApproved = range []bool{false, true, true} {
		_ = harness.WaitUntil(ctx, "a signal to be sent", send)
	}
}

// checkSignals expects no approval to be refused, and each job to continue only with one. A lost signal leaves its job in the queue.
func (c *checker) checkSignals() {
	for _, detail := range c.RefusedApprovals {
		c.addViolation(ruleSignalMishandled, "an approval was dead-lettered as %s", detail)
	}
	for _, j := range c.Jobs {
		for _, call := range c.callsByJob[j.ID] {
			if j.Kind == kindSignal && call.Path == secondPath && !call.IsApproved {
				c.addViolation(ruleSignalMishandled, "job %d made %s without an approval", j.ID, call)
			}
		}
	}
}
