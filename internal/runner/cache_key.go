package runner

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/api/workflowservicemock/v1"
	"go.temporal.io/sdk/activity"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/action"
)

// pbkdf2Iterations is OWASP's figure for storing passwords with PBKDF2-HMAC-SHA256.
const pbkdf2Iterations = 600_000

// cacheKey names the entry of a tenant's request. It is zero if the attempt does not use the cache.
type cacheKey struct {
	digest    string
	mayChange bool
}

// computeCacheKey returns the zero key after an error: the call evaluates the same fields, and classifies that.
func (a *attempt) computeCacheKey(ctx context.Context, scope *action.Scope) cacheKey {
	key, err := evaluateWithTimeout(ctx, scope, func(ctx context.Context, scope *action.Scope) (cacheKey, error) {
		request, err := a.action.Cache.DigestRequest(ctx, &action.Invocation{Scope: scope, Class: a.Class, Step: a.Path.Name()})
		if request == nil || a.ConditionOnly && request.ReadsUnsetVariable { // the pool's workers may have that variable
			return cacheKey{}, err
		}
		hmacKey, err := a.hmacKeys.deriveKey(ctx, request.Secrets)
		if err != nil {
			return cacheKey{}, err
		}
		hash := hmac.New(sha256.New, hmacKey)
		fmt.Fprintf(hash, "%q %x", a.Tenant, request.Sum)
		return cacheKey{hex.EncodeToString(hash.Sum(nil)), request.MayChange}, nil
	})
	a.logCacheError("cannot compute the cache key; the call is not cached", err)
	return key
}

func (a *attempt) logCacheError(message string, err error) {
	if err != nil {
		a.log.Warn(message, zap.String("work_id", a.Path.WorkID), zap.String("step", a.Path.Name()), zap.String("detail", sanitizeDetail(a.definitions, err.Error())))
	}
}

// hmacKeys keeps an entry's name from confirming a guess of a secret, however short. A key is salted with the
// namespace's random ID, which all workers can read and the bucket does not have, and is slow to derive even with that.
type hmacKeys struct {
	mu        sync.Mutex
	bySecrets map[string][]byte
}

// deriveKey returns nil for a request without secrets.
func (k *hmacKeys) deriveKey(ctx context.Context, secrets []string) ([]byte, error) {
	if len(secrets) == 0 {
		return nil, nil
	}
	password := fmt.Sprintf("%q", secrets)
	k.mu.Lock()
	defer k.mu.Unlock()
	if key, ok := k.bySecrets[password]; ok {
		return key, nil
	}
	salt, err := fetchNamespaceID(ctx)
	if err != nil {
		return nil, fmt.Errorf("describe the Temporal namespace: %w", err)
	}
	key, err := pbkdf2.Key(sha256.New, password, []byte(salt), pbkdf2Iterations, sha256.Size)
	if err != nil {
		return nil, err
	}
	if k.bySecrets == nil {
		k.bySecrets = map[string][]byte{}
	}
	k.bySecrets[password] = key
	return key, nil
}

func fetchNamespaceID(ctx context.Context) (string, error) {
	service, namespace := activity.GetClient(ctx).WorkflowService(), activity.GetInfo(ctx).Namespace
	if _, isTestEnvironment := service.(*workflowservicemock.MockWorkflowServiceClient); isTestEnvironment {
		return namespace, nil // a request by that client exits the process
	}
	response, err := service.DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: namespace})
	return response.GetNamespaceInfo().GetId(), err
}
