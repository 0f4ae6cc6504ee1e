package clients

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/filecoin-project/go-jsonrpc"
	"github.com/filecoin-project/go-jsonrpc/auth"
	"github.com/google/uuid"
)

const (
	// workerToken is the one in MINER_API_INFO, and minerToken the one that the miner calls with.
	workerToken = "worker.secret.token"
	minerToken  = "miner.secret.token"
	readerToken = "reader.secret.token"

	minerNumber = 1000
)

type result struct {
	call  callID
	proof []byte
	err   *callError
}

// miner stands in for lotus-miner: the methods that a worker calls, with their permissions, served
// by go-jsonrpc. A test either gives it a scheduler, or calls the worker and reads the results itself.
type miner struct {
	address string
	server  *http.Server
	version atomic.Uint32
	session atomic.Value
	// refusesResults makes it fail each Return call, and refused counts those.
	refusesResults atomic.Bool
	refused        atomic.Int32
	// beforeVerifying, if it is set, is called at the start of each AuthVerify.
	beforeVerifying atomic.Pointer[func()]
	scheduler       atomic.Pointer[scheduler]
	storage         atomic.Pointer[storage]
	registrations   chan string
	results         chan result
}

func startMiner(t *testing.T) *miner {
	m := &miner{address: "127.0.0.1:0", registrations: make(chan string, 100), results: make(chan result, 100)}
	m.version.Store(minerAPIVersion)
	m.listen(t)
	t.Cleanup(m.stop)
	return m
}

// listen starts a new session at the same address, as a miner that restarts does.
func (m *miner) listen(t *testing.T) {
	listener, err := net.Listen("tcp", m.address)
	check(t, err)
	m.address = listener.Addr().String()
	m.session.Store(uuid.New())
	rpc := jsonrpc.NewServer()
	rpc.Register("Filecoin", m)
	routes := http.NewServeMux()
	routes.Handle("/rpc/v0", &auth.Handler{Verify: m.AuthVerify, Next: rpc.ServeHTTP})
	routes.Handle("POST /{state}/remote/vanilla/single", &auth.Handler{Verify: m.AuthVerify, Next: m.serveVanillaProof})
	server := &http.Server{Handler: routes}
	m.server = server
	go func() { _ = server.Serve(listener) }()
}

func (m *miner) stop() {
	_ = m.server.Close()
}

func (m *miner) apiInfo(token string) string {
	host, port, _ := net.SplitHostPort(m.address)
	return fmt.Sprintf("MINER_API_INFO=%s:/ip4/%s/tcp/%s/http", token, host, port)
}

func (m *miner) AuthVerify(_ context.Context, token string) ([]auth.Permission, error) {
	if hook := m.beforeVerifying.Load(); hook != nil {
		(*hook)()
	}
	switch token {
	case workerToken:
		return []auth.Permission{"read", "write", "sign", "admin"}, nil
	case minerToken:
		return []auth.Permission{"admin"}, nil
	case readerToken:
		return []auth.Permission{"read"}, nil
	}
	return nil, fmt.Errorf("cannot verify %s", token)
}

type minerVersion struct{ APIVersion uint32 }

func (m *miner) Version(context.Context) (minerVersion, error) {
	return minerVersion{m.version.Load()}, nil
}

func (m *miner) Session(context.Context) (uuid.UUID, error) {
	return m.session.Load().(uuid.UUID), nil
}

func (m *miner) ActorAddress(context.Context) (string, error) {
	return "f01000", nil
}

func (m *miner) ActorSectorSize(context.Context, string) (uint64, error) {
	return 2 << 10, nil
}

// WorkerConnect calls the worker before it answers, as the real one does.
func (m *miner) WorkerConnect(ctx context.Context, url string) error {
	if err := require(ctx, "admin"); err != nil {
		return err
	}
	worker, _, err := dial(url, minerToken)
	if err != nil {
		return err
	}
	version, versionErr := worker.Version(ctx)
	session, sessionErr := worker.Session(ctx)
	info, infoErr := worker.Info(ctx)
	_, typesErr := worker.TaskTypes(ctx)
	if err := errors.Join(versionErr, sessionErr, infoErr, typesErr); err != nil {
		return err
	}
	if version>>8 != workerAPIVersion>>8 {
		return fmt.Errorf("the worker has version %v", version)
	}
	if scheduler := m.scheduler.Load(); scheduler != nil {
		scheduler.add(session, worker, info)
	}
	m.registrations <- url
	return nil
}

func (m *miner) WorkerJobs(ctx context.Context) (map[uuid.UUID][]workerJob, error) {
	if scheduler := m.scheduler.Load(); scheduler != nil {
		return scheduler.listJobs(), require(ctx, "admin")
	}
	return nil, require(ctx, "admin")
}

func require(ctx context.Context, permission auth.Permission) error {
	if !auth.HasPerm(ctx, nil, permission) {
		return fmt.Errorf("missing permission (need '%s')", permission)
	}
	return nil
}

func (m *miner) take(ctx context.Context, r result) error {
	if err := require(ctx, "admin"); err != nil {
		return err
	}
	if m.refusesResults.Load() {
		m.refused.Add(1)
		return errors.New("the datastore is closed")
	}
	if scheduler := m.scheduler.Load(); scheduler != nil {
		return scheduler.take(r)
	}
	m.results <- r
	return nil
}

func (m *miner) ReturnSealCommit2(ctx context.Context, call callID, proof []byte, err *callError) error {
	return m.take(ctx, result{call, proof, err})
}

func (m *miner) ReturnProveReplicaUpdate2(ctx context.Context, call callID, proof []byte, err *callError) error {
	return m.take(ctx, result{call, proof, err})
}

func receive[T any](t *testing.T, values chan T) T {
	t.Helper()
	select {
	case value := <-values:
		return value
	case <-time.After(patience):
		t.Fatal("waited in vain")
		panic("not reached")
	}
}

// nextWorker waits for a registration, and returns its URL and a client for it.
func (m *miner) nextWorker(t *testing.T) (string, *workerClient) {
	t.Helper()
	url := receive(t, m.registrations)
	worker, hangUp, err := dial(url, minerToken)
	check(t, err)
	t.Cleanup(hangUp)
	return url, worker
}
