// Package faults has loopback proxies that inject network faults.
package faults

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
)

type proxyState int

const (
	healthy proxyState = iota
	blackHole
	refusing
	closed
)

// TCPProxy forwards connections of any protocol to one server.
type TCPProxy struct {
	target     string
	listener   net.Listener
	goroutines sync.WaitGroup
	// delay is the one-way latency, in nanoseconds.
	delay atomic.Int64

	mu           sync.Mutex
	stateChanged *sync.Cond
	state        proxyState
	conns        map[net.Conn]struct{}
}

// NewTCPProxy forwards to target, a host:port on loopback.
func NewTCPProxy(target string) (*TCPProxy, error) {
	if host, _, _ := net.SplitHostPort(target); !loopback.IsLocal(host) {
		return nil, fmt.Errorf("target must be a loopback host:port, got %q", target)
	}
	listener, err := loopback.Listen("the fault proxy", 0)
	if err != nil {
		return nil, err
	}
	p := &TCPProxy{target: target, listener: listener, conns: map[net.Conn]struct{}{}}
	p.stateChanged = sync.NewCond(&p.mu)
	p.goroutines.Go(p.acceptConns)
	return p, nil
}

// Address returns the host:port for clients.
func (p *TCPProxy) Address() string { return p.listener.Addr().String() }

// SetRoundTrip delays the data of each direction by half of roundTrip. It does not limit bandwidth.
func (p *TCPProxy) SetRoundTrip(roundTrip time.Duration) { p.delay.Store(int64(roundTrip / 2)) }

// BlackHole simulates a network partition. Connections stay open and new ones are accepted,
// but no data and no disconnect is forwarded in either direction.
func (p *TCPProxy) BlackHole() { p.setState(blackHole) }

// Refuse resets every connection, and each new one at once.
func (p *TCPProxy) Refuse() { p.setState(refusing) }

// Heal resumes forwarding. Data that BlackHole blocked arrives late, as with
// TCP retransmission. Call Refuse first to discard it instead.
func (p *TCPProxy) Heal() { p.setState(healthy) }

// Close drops every connection and stops listening.
func (p *TCPProxy) Close() error {
	p.setState(closed)
	err := p.listener.Close()
	p.goroutines.Wait()
	if errors.Is(err, net.ErrClosed) {
		return nil
	}
	return err
}

func (p *TCPProxy) setState(state proxyState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state == closed {
		return
	}
	if p.state = state; state >= refusing {
		for conn := range p.conns {
			resetConn(conn)
		}
		clear(p.conns)
	}
	p.stateChanged.Broadcast()
}

func resetConn(conn net.Conn) {
	_ = conn.(*net.TCPConn).SetLinger(0) // fails only if it is closed already
	_ = conn.Close()
}

// trackConn registers conn. It resets conn and returns false if the proxy is refusing.
func (p *TCPProxy) trackConn(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state >= refusing {
		resetConn(conn)
		return false
	}
	p.conns[conn] = struct{}{}
	return true
}

func (p *TCPProxy) closeConn(conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.conns, conn)
	_ = conn.Close() // it may have been reset
}

// waitUntilForwarding blocks during a black hole, and reports whether conn is still open.
func (p *TCPProxy) waitUntilForwarding(conn net.Conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		if _, open := p.conns[conn]; !open || p.state != blackHole {
			return open
		}
		p.stateChanged.Wait()
	}
}

func (p *TCPProxy) acceptConns() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		if p.trackConn(client) {
			p.goroutines.Go(func() { p.proxyConn(client) })
		}
	}
}

func (p *TCPProxy) proxyConn(client net.Conn) {
	defer p.closeConn(client)
	if !p.waitUntilForwarding(client) {
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil || !p.trackConn(server) {
		return
	}
	p.goroutines.Go(func() { p.copyStream(server, client) })
	p.copyStream(client, server)
}

// segment is data that is in transit.
type segment struct {
	data      []byte
	arrivesAt time.Time
}

// copyStream copies until either connection fails. It then closes to, which ends the copy in the other direction.
func (p *TCPProxy) copyStream(from, to net.Conn) {
	segments := make(chan segment, 256)
	defer close(segments)
	p.goroutines.Go(func() {
		defer p.closeConn(to)
		for s := range segments {
			time.Sleep(time.Until(s.arrivesAt))
			if !p.waitUntilForwarding(to) {
				continue
			}
			if _, err := to.Write(s.data); err != nil {
				p.closeConn(to)
			}
		}
	})
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		segments <- segment{slices.Clone(buf[:n]), time.Now().Add(time.Duration(p.delay.Load()))}
		if err != nil {
			return
		}
	}
}
