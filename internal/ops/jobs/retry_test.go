package jobs

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/serviceerror"
)

func TestOnlyOverloadIsRetried(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		responses := []error{serviceerror.NewDeadlineExceeded("busy"), serviceerror.NewResourceExhausted(0, "busy"), serviceerror.NewNotFound("absent"), nil}
		callCount := 0
		_, err := retryOverloaded(t.Context(), func() (int, error) {
			callCount++
			return 0, responses[callCount-1]
		})
		require.ErrorAs(t, err, new(*serviceerror.NotFound))
		require.Equal(t, 3, callCount)
	})
}
