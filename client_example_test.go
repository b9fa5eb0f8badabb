package sqsflow_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

func approveClaim(ctx context.Context, cfg *pipeline.Config, conn sqsflow.Connection) error {
	temporal, err := conn.Dial(ctx, nil)
	if err != nil {
		return err
	}
	defer temporal.Close()
	client, err := sqsflow.NewClient(cfg, conn, temporal)
	if err != nil {
		return err
	}
	result, err := client.Signal(ctx, "claim.42", "approval", map[string]bool{"approved": true})
	if refusal, ok := errors.AsType[*sqsflow.SignalError](err); ok && refusal.Reason == results.ReasonSignalLate {
		fmt.Println("too late:", refusal.Detail)
		return nil
	}
	fmt.Println(result.Status)
	return err
}

func ExampleClient_Signal() {
	ctx := context.Background()
	cfg, err := sqsflow.Load("sqsflow.yaml")
	if err != nil {
		panic(err)
	}
	conn, err := sqsflow.FromEnv(ctx)
	if err == nil {
		err = approveClaim(ctx, cfg, conn)
	}
	if err != nil {
		panic(err)
	}
}

func summarizeDocument(ctx context.Context, client *sqsflow.Client) error {
	job, err := client.Submit(ctx, map[string]any{"id": 42, "text": "..."}, sqsflow.SubmitOptions{})
	if err != nil {
		return err
	}
	result, err := client.Wait(ctx, job)
	if failed, ok := errors.AsType[*sqsflow.JobError](err); ok {
		return fmt.Errorf("step %s failed as %s", failed.Step, failed.Reason)
	}
	if err == nil {
		fmt.Println(job.WorkID, string(result.Output))
	}
	return err
}

func ExampleClient_Submit() {
	ctx := context.Background()
	cfg, err := sqsflow.Load("sqsflow.yaml")
	if err != nil {
		panic(err)
	}
	conn, err := sqsflow.FromEnv(ctx)
	if err != nil {
		panic(err)
	}
	temporal, err := conn.Dial(ctx, nil)
	if err != nil {
		panic(err)
	}
	defer temporal.Close()
	client, err := sqsflow.NewClient(cfg, conn, temporal)
	if err == nil {
		err = summarizeDocument(ctx, client)
	}
	if err != nil {
		panic(err)
	}
}
