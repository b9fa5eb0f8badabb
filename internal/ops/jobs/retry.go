package jobs

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/api/serviceerror"

	"github.com/sqsflow/sqsflow/internal/retry"
)

var overloadRetry = retry.Policy{Initial: time.Second, Max: 10 * time.Second, MaxAttempts: 8}

// retryOverloaded repeats an idempotent request that a busy server did not complete
// within the SDK's timeout. The jobs that a bulk command changes can cause that load themselves.
func retryOverloaded[T any](ctx context.Context, request func() (T, error)) (response T, err error) {
	err = overloadRetry.Do(ctx, func() (err error) {
		response, err = request()
		_, isTimeout := errors.AsType[*serviceerror.DeadlineExceeded](err)
		_, isThrottled := errors.AsType[*serviceerror.ResourceExhausted](err)
		if isTimeout || isThrottled {
			return err
		}
		return retry.Stop(err)
	})
	return response, err
}
