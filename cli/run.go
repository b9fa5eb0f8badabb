package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/telemetry"
	"github.com/sqsflow/sqsflow/internal/workerset"
)

func newRunCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Consume the queues and run their jobs",
		Long: `Run the bridge, which turns messages into jobs, and the worker, which runs their steps.
SIGHUP reloads the config. SIGINT or SIGTERM begins a graceful shutdown, and a second
one ends the process at once.`,
		Example: "  sqsflow run --listen :9090\n  sqsflow run --pool gpu",
		Args:    cobra.NoArgs,
	}
	role := a.addRoleFlags(cmd)
	listenAddress := cmd.Flags().String("listen", "", "serve /metrics, /healthz and /readyz at `ADDR`, such as 127.0.0.1:9090")
	grace := cmd.Flags().Duration("grace", bridge.DefaultGrace, "how long running attempts may take to finish at shutdown")
	var memoryLimit int64
	cmd.Flags().Func("memory-limit", "the memory budget, a `SIZE` such as 512MiB (default: from the container's limit or GOMEMLIMIT)", func(text string) (err error) {
		memoryLimit, err = memory.ParseLimit(text)
		return err
	})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if memoryLimit > 0 {
			memory.SetProcessLimit(memoryLimit)
		}
		return a.runService(cmd.Context(), *listenAddress, sqsflow.Options{
			Steps: a.options.Steps, Pools: role.pools, Grace: *grace, Logger: a.logger,
			Only: map[string]sqsflow.Role{"bridge": sqsflow.BridgeOnly, "worker": sqsflow.WorkerOnly}[role.only],
		})
	}
	return cmd
}

// roleFlags are the values of --only and --pool.
type roleFlags struct {
	only  string
	pools []string
}

func (a *App) addRoleFlags(cmd *cobra.Command) *roleFlags {
	var role roleFlags
	addEnumFlag(cmd, cmd.Flags(), &role.only, "only", "", "be just one of the two", "bridge", "worker")
	cmd.Flags().StringSliceVar(&role.pools, "pool", nil, "be a worker for the pool `NAME` alone; may be repeated")
	a.completeFromConfig(cmd, "pool", listPoolNames)
	return &role
}

// runService runs a service with traces and, if listenAddress is set, metrics, until ctx ends and it has shut down.
func (a *App) runService(ctx context.Context, listenAddress string, opts sqsflow.Options) error {
	// A hangup can also end the reader of the log. Unhandled, the SIGPIPE of the next entry would abort every call.
	hangups, brokenPipes := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	defer signal.Stop(hangups)
	defer signal.Stop(brokenPipes)

	s, err := a.loadSession(ctx)
	if err != nil {
		return err
	}
	tracing, err := telemetry.NewTracing(ctx, a.logger)
	if err != nil {
		return usageError{err}
	}
	defer func() {
		if err := tracing.Close(); err != nil {
			a.logger.Warn("the last spans were not exported", zap.Error(err))
		}
	}()
	metrics := &telemetry.Metrics{}
	if listenAddress != "" {
		if metrics, err = telemetry.NewMetrics(); err != nil {
			return err
		}
	}
	opts.Meter, opts.Tracer = metrics.Provider, tracing.Provider
	workerset.SizeWorkflowCache(s.cfg)
	memory.RaiseMinimumHeap()
	if a.options.ConfigureService != nil {
		a.options.ConfigureService(&opts)
	}
	service, err := sqsflow.New(s.cfg, s.conn, opts)
	if err != nil {
		return usageError{err}
	}

	group, ctx := errgroup.WithContext(ctx)
	// The endpoints respond until the shutdown has finished.
	serverCtx, stopServer := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServer()
	if listenAddress != "" {
		server, err := telemetry.Listen(listenAddress, metrics.Handler, service.Ready)
		if err != nil {
			return err
		}
		a.logger.Info("serving metrics and health", zap.String("address", server.Addr()))
		group.Go(func() error { return server.Run(serverCtx) })
	}
	group.Go(func() error {
		defer stopServer()
		return service.Run(ctx)
	})
	for {
		select {
		case <-hangups:
			a.reloadConfig(service)
		case <-serverCtx.Done():
			return group.Wait()
		}
	}
}

func (a *App) reloadConfig(service *sqsflow.Service) {
	cfg, err := a.Config()
	if err == nil {
		err = service.Reload(cfg)
	}
	if err != nil {
		a.logger.Error("config not reloaded; the previous one stays in effect", zap.Error(err))
		return
	}
	a.logger.Info("config reloaded", zap.String("path", a.configPath))
}
