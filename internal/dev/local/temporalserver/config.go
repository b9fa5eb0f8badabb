package temporalserver

import (
	"time"

	"go.temporal.io/server/common/authorization"
	"go.temporal.io/server/common/cluster"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/log/tag"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/testing/freeport"
	"go.temporal.io/server/temporal"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
)

const clusterName, storeName = "active", "sqlite"

// buildDynamicConfig leaves every limit that a client can hit at its default.
func buildDynamicConfig(overrides map[string]any) dynamicconfig.StaticClient {
	values := dynamicconfig.StaticClient{
		dynamicconfig.EnableServerVersionCheck.Key():     false,
		dynamicconfig.EnableEagerWorkflowStart.Key():     true,
		dynamicconfig.EnableActivityEagerExecution.Key(): true,
		// A pipeline's `tenant` is a fairness key.
		dynamicconfig.MatchingEnableFairness.Key(): true,
		// A search attribute can be used as soon as it is added.
		dynamicconfig.ForceSearchAttributesCacheRefreshOnRead.Key(): true,
		// A shard reads new tasks 20 times a second. A cluster has hundreds of
		// shards; with one, every task would be delayed by up to 50 ms.
		dynamicconfig.TransferProcessorMaxPollRPS.Key(): 500,
		// By default, a run that has just closed is deleted only after up to a minute.
		dynamicconfig.TransferProcessorEnsureCloseBeforeDelete.Key(): false,
		// Partitions spread load over hosts. On one host they only add hops.
		dynamicconfig.MatchingNumTaskqueueReadPartitions.Key():  1,
		dynamicconfig.MatchingNumTaskqueueWritePartitions.Key(): 1,
	}
	for key, value := range overrides {
		values[dynamicconfig.MakeKey(key)] = value
	}
	return values
}

func buildServerOptions(opts Options, store *config.SQL) []temporal.ServerOption {
	frontend := loopback.Address(opts.Port)
	cfg := &config.Config{
		Global: config.Global{Membership: config.Membership{MaxJoinDuration: 30 * time.Second, BroadcastAddress: loopback.Host}},
		Persistence: config.Persistence{
			DefaultStore: storeName, VisibilityStore: storeName, NumHistoryShards: 1,
			DataStores: map[string]config.DataStore{storeName: {SQL: store}},
		},
		ClusterMetadata: &cluster.Config{
			FailoverVersionIncrement: 10, MasterClusterName: clusterName, CurrentClusterName: clusterName,
			ClusterInformation: map[string]cluster.ClusterInformation{
				clusterName: {Enabled: true, InitialFailoverVersion: 1, RPCAddress: frontend},
			},
		},
		DCRedirectionPolicy: config.DCRedirectionPolicy{Policy: "noop"},
		PublicClient:        config.PublicClient{HostPort: frontend},
		Services:            map[string]config.Service{},
	}
	settings := buildDynamicConfig(opts.DynamicConfig)
	if opts.Stores.Default != nil {
		// Temporal's Docker image has 4 shards.
		cfg.Persistence = config.Persistence{
			DefaultStore: "default", VisibilityStore: "visibility", NumHistoryShards: 4,
			DataStores: map[string]config.DataStore{"default": {SQL: opts.Stores.Default}, "visibility": {SQL: opts.Stores.Visibility}},
		}
		settings = dynamicconfig.StaticClient{dynamicconfig.EnableServerVersionCheck.Key(): false}
	}
	// Static membership needs no gossip, and no wait for the members of an earlier run to time out.
	hosts := map[primitives.ServiceName]static.Hosts{}
	for _, name := range temporal.DefaultServices {
		service, port := primitives.ServiceName(name), opts.Port
		if service != primitives.FrontendService {
			port = freeport.MustGetFreePort()
		}
		cfg.Services[name] = config.Service{RPC: config.RPC{GRPCPort: port, BindOnIP: loopback.Host}}
		hosts[service] = static.SingleLocalHost(loopback.Address(port))
	}
	return []temporal.ServerOption{
		temporal.WithConfig(cfg),
		temporal.ForServices(temporal.DefaultServices),
		temporal.WithStaticHosts(hosts),
		temporal.WithLogger(quietLogger{log.NewCLILogger(), log.NewZapLogger(opts.Logger.Named("temporal-server").WithOptions(zap.AddCallerSkip(1)))}),
		temporal.WithAuthorizer(authorization.NewNoopAuthorizer()),
		temporal.WithClaimMapper(func(*config.Config) authorization.ClaimMapper { return authorization.NewNoopClaimMapper() }),
		temporal.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
		temporal.WithDynamicConfigClient(settings),
	}
}

// quietLogger logs at debug level the server's warnings and errors, which every canceled
// poll and every shutdown produce. Fatal errors still go to stderr.
type quietLogger struct {
	log.Logger
	debug log.Logger
}

func (quietLogger) Debug(string, ...tag.Tag)            {}
func (quietLogger) Info(string, ...tag.Tag)             {}
func (l quietLogger) Warn(msg string, tags ...tag.Tag)  { l.debug.Debug(msg, tags...) }
func (l quietLogger) Error(msg string, tags ...tag.Tag) { l.debug.Debug(msg, tags...) }
