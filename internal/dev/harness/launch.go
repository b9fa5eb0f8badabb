package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
)

// LaunchOptions describes an `sqsflow run`.
type LaunchOptions struct {
	// Name, with a sequence number appended, is the name of the log file and the Caller of its calls. Default: its command.
	Name string
	// Command replaces `run`. Its process serves no /readyz, and is ready once it has logged ReadyText.
	Command, ReadyText string
	// Args follow `run`, such as "--only", "worker".
	Args []string
	// Env adds K=V variables.
	Env []string
	// Program, if set, replaces the environment's.
	Program Program
	// Network, if set, proxies the process's connections to the servers.
	Network *Network
}

// Start launches `sqsflow run` with args and no proxies, and waits until it is ready.
func (h *Harness) Start(ctx context.Context, args ...string) (*Process, error) {
	return h.StartWithOptions(ctx, LaunchOptions{Args: args})
}

// StartProxied is Start with a new Network.
func (h *Harness) StartProxied(ctx context.Context, args ...string) (*Process, error) {
	network, err := h.NewNetwork()
	if err != nil {
		return nil, err
	}
	return h.StartWithOptions(ctx, LaunchOptions{Args: args, Network: network})
}

// StartWithOptions launches a process and waits until it is ready. If it cannot be launched, opts.Network is closed.
func (h *Harness) StartWithOptions(ctx context.Context, opts LaunchOptions) (*Process, error) {
	p, err := h.Launch(opts)
	switch {
	case err == nil && opts.Command != "":
		return p, p.WaitForLog(ctx, opts.ReadyText, 1)
	case err == nil:
		return p, p.WaitUntilReady(ctx)
	case opts.Network != nil:
		err = errors.Join(err, opts.Network.Close())
	}
	return nil, err
}

// Launch starts a process and does not wait until it is ready.
func (h *Harness) Launch(opts LaunchOptions) (*Process, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	name := fmt.Sprintf("%s-%d", cmp.Or(opts.Name, opts.Command, "run"), len(h.processes)+1)
	endpoints := h.environment.Endpoints
	if n := opts.Network; n != nil {
		endpoints = loopback.Endpoints{SQS: n.SQS.URL(), S3: n.S3.URL(), Temporal: n.Temporal.Address(), Namespace: endpoints.Namespace}
	}
	command := []string{opts.Command}
	if opts.Command == "" {
		command = []string{"run", "--listen", loopback.Address(0)}
	}
	if opts.Program == nil {
		opts.Program = h.environment.Program
	}
	cmd := h.newCommand(context.Background(), opts.Program, name, endpoints, append(command, opts.Args...))
	cmd.Env = append(cmd.Env, opts.Env...)
	p, err := startProcess(name, cmd, h.Dir)
	if err != nil {
		return nil, err
	}
	p.Network = opts.Network
	h.processes = append(h.processes, p)
	return p, nil
}
