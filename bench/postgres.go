package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"time"

	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/persistence/sql"
	"go.temporal.io/server/common/persistence/sql/sqlplugin"
	"go.temporal.io/server/common/persistence/sql/sqlplugin/postgresql"
	"go.temporal.io/server/common/resolver"
	"go.temporal.io/server/common/testing/freeport"
	"go.temporal.io/server/schema"
	postgresschema "go.temporal.io/server/schema/postgresql/v12"

	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
	"github.com/sqsflow/sqsflow/internal/dev/local/temporalserver"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

// postgresVariable gives the Temporal server's process the address of PostgreSQL.
const postgresVariable = "SQSFLOW_BENCH_POSTGRES"

// startPostgres starts a server with default settings in a new directory, and returns its address.
func (f *fixture) startPostgres(ctx context.Context) string {
	dir, port := must.Get(os.MkdirTemp("", "sqsflow-postgres-")), freeport.MustGetFreePort()
	f.closers = append(f.closers, func() error { return os.RemoveAll(dir) })
	must.Do(os.Chmod(dir, 0o777)) //nolint:gosec // the server may run as another user
	runProgram := func(ctx context.Context, argv ...string) error {
		if os.Getuid() == 0 { // PostgreSQL refuses to run as root
			argv = append([]string{"runuser", "--user", "nobody", "--"}, argv...)
		}
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "PGDATA="+dir+"/data")
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w: %s; PostgreSQL's initdb and pg_ctl must be on PATH", argv, err, output)
		}
		return nil
	}
	must.Do(runProgram(ctx, "initdb", "--auth", "trust", "--username", "temporal", "--no-sync"))
	must.Do(runProgram(ctx, "pg_ctl", "start", "--log", "log", "--options", "-k '' -h "+loopback.Host+" -p "+strconv.Itoa(port)))
	f.closers = append(f.closers, func() error { return runProgram(context.WithoutCancel(ctx), "pg_ctl", "stop", "--mode", "immediate") })
	return loopback.Address(port)
}

// createPostgresStores creates Temporal's two databases. Their pools have the sizes of Temporal's Docker image.
func createPostgresStores(address string) (stores temporalserver.Stores, err error) {
	newStore := func(database string, connectionCount int) *config.SQL {
		return &config.SQL{
			PluginName: postgresql.PluginName, ConnectAddr: address, ConnectProtocol: "tcp", User: "temporal", DatabaseName: database,
			MaxConns: connectionCount, MaxIdleConns: connectionCount, MaxConnLifetime: time.Hour,
		}
	}
	stores = temporalserver.Stores{Default: newStore("temporal", 20), Visibility: newStore("visibility", 10)}
	for store, version := range map[*config.SQL]string{stores.Default: postgresschema.Version, stores.Visibility: postgresschema.VisibilityVersion} {
		name := store.DatabaseName
		statements, readErr := fs.ReadFile(schema.Assets(), "postgresql/v12/"+name+"/schema.sql")
		err = errors.Join(err, readErr,
			withDatabase(newStore("postgres", 1), func(db sqlplugin.AdminDB) error { return db.CreateDatabase(name) }),
			withDatabase(store, func(db sqlplugin.AdminDB) error {
				return cmp.Or(db.Exec(string(statements)), db.CreateSchemaVersionTables(), db.UpdateSchemaVersion(name, version, version))
			}))
	}
	return stores, err
}

func withDatabase(store *config.SQL, use func(sqlplugin.AdminDB) error) error {
	db, err := sql.NewSQLAdminDB(sqlplugin.DbKindUnknown, store, resolver.NewNoopResolver(), log.NewNoopLogger(), metrics.NoopMetricsHandler)
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}
