package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	channelzpb "google.golang.org/grpc/channelz/grpc_channelz_v1"
	channelzservice "google.golang.org/grpc/channelz/service"

	"github.com/sqsflow/sqsflow/cli"
	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
	"github.com/sqsflow/sqsflow/internal/dev/local/s3server"
	"github.com/sqsflow/sqsflow/internal/dev/local/sqsserver"
	"github.com/sqsflow/sqsflow/internal/dev/local/temporalserver"
)

// debugVariable makes a child process start its debug server.
const debugVariable = "SQSFLOW_BENCH_DEBUG"

// roles are the commands that a child process has besides sqsflow's. Each runs until the process is killed.
var roles = map[string]func(context.Context) error{
	"temporal": serveTemporal,
	"aws":      serveAWS,
	"textbook": runTextbook,
	"program":  runGoProgram,
	"sleepers": runSleeperWorker,
	"document": runDocumentWorker,
}

// debugMux serves a child process's memory usage, profiles and counters to the benchmark.
var debugMux = http.NewServeMux()

// runChild does not return.
func runChild() {
	if os.Getenv(debugVariable) != "" {
		if err := startDebugServer(); err != nil {
			log.Fatal(err)
		}
	}
	if role, ok := roles[os.Args[1]]; ok {
		log.Fatal(role(context.Background()))
	}
	cli.Main(cli.Options{})
}

// logAddress writes an address to the log, for process.waitForAddress.
func logAddress(name, address string) { fmt.Fprintf(os.Stderr, "%s is at %s\n", name, address) }

func handleDebugRequest[T any](pattern string, do func(*http.Request) (T, error)) {
	debugMux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		response, err := do(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(w).Encode(response) // fails only if the benchmark has disconnected
	})
}

func startDebugServer() error {
	handleDebugRequest("/live", func(*http.Request) (uint64, error) {
		runtime.GC()
		runtime.GC() // also empties every sync.Pool
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return m.HeapAlloc + m.StackInuse, nil
	})
	channelz := &channelzRegistrar{}
	channelzservice.RegisterChannelzServiceToServer(channelz)
	handleDebugRequest("/grpc", channelz.countCalls)
	var profile *os.File
	handleDebugRequest("/profile/start", func(r *http.Request) (_ struct{}, err error) {
		if profile, err = os.Create(r.FormValue("path")); err == nil {
			err = pprof.StartCPUProfile(profile)
		}
		return struct{}{}, err
	})
	handleDebugRequest("/profile/stop", func(*http.Request) (struct{}, error) {
		pprof.StopCPUProfile()
		return struct{}{}, profile.Close()
	})
	return startServer("debug server", debugMux)
}

// channelzRegistrar keeps gRPC's own statistics service, which can then be called without a server.
type channelzRegistrar struct{ service channelzpb.ChannelzServer }

func (c *channelzRegistrar) RegisterService(_ *grpc.ServiceDesc, service any) {
	c.service = service.(channelzpb.ChannelzServer)
}

// countCalls returns the number of requests that this process's gRPC clients have started, polls included.
func (c *channelzRegistrar) countCalls(r *http.Request) (callCount int64, err error) {
	response, err := c.service.GetTopChannels(r.Context(), &channelzpb.GetTopChannelsRequest{})
	for _, channel := range response.GetChannel() {
		callCount += channel.GetData().GetCallsStarted()
	}
	return callCount, err
}

func startServer(name string, h http.Handler) error {
	server, err := loopback.Serve(name, 0, h)
	if err == nil {
		logAddress(name, server.URL())
	}
	return err
}

func serveTemporal(ctx context.Context) error {
	// The local stack disables the search attribute cache, which costs a query on each write.
	settings := map[string]any{"system.forceSearchAttributesCacheRefreshOnRead": false}
	for _, setting := range os.Args[2:] {
		key, text, _ := strings.Cut(setting, "=")
		value, err := strconv.Atoi(text)
		if err != nil {
			return fmt.Errorf("--temporal %s: %w", key, err)
		}
		settings[key] = value
	}
	options := temporalserver.Options{DynamicConfig: settings}
	if address := os.Getenv(postgresVariable); address != "" {
		var err error
		if options.Stores, err = createPostgresStores(address); err != nil {
			return err
		}
	}
	server, err := temporalserver.Start(ctx, options)
	if err != nil {
		return err
	}
	logAddress("Temporal", server.Address())
	select {}
}

func serveAWS(context.Context) error {
	deletes := &deleteLog{}
	deletes.appended.L = &deletes.mu
	queues, sqsErr := sqsserver.New(sqsserver.Options{OnDelete: deletes.add})
	buckets, s3Err := s3server.New(s3server.Options{Dir: os.Args[2]})
	if err := errors.Join(sqsErr, s3Err); err != nil {
		return err
	}
	handleDebugRequest("/deletes", func(r *http.Request) ([]deletion, error) {
		from, fromErr := strconv.Atoi(r.FormValue("from"))
		to, toErr := strconv.Atoi(r.FormValue("to"))
		return deletes.waitForRange(from, to), errors.Join(fromErr, toErr)
	})
	handleDebugRequest("/s3", func(*http.Request) (map[string]int, error) { return buckets.Requests(), nil })
	if err := errors.Join(startServer("SQS", queues), startServer("S3", buckets)); err != nil {
		return err
	}
	select {}
}

// deletion is the delete of a message, timed by the SQS server's clock.
type deletion struct {
	MessageID string
	At        time.Time
}

// deleteLog lets the benchmark wait for deletes without polling.
type deleteLog struct {
	mu       sync.Mutex
	appended sync.Cond
	all      []deletion
}

func (l *deleteLog) add(messageID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, deletion{messageID, time.Now()})
	l.appended.Broadcast()
}

func (l *deleteLog) waitForRange(from, to int) []deletion {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.all) < to {
		l.appended.Wait()
	}
	return l.all[from:to]
}
