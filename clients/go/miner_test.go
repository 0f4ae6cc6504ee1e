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

	"github.com/filecoin-project/go-address"
	"github.com/filecoin-project/go-jsonrpc"
	"github.com/filecoin-project/go-jsonrpc/auth"
	"github.com/filecoin-project/lotus/api"
	"github.com/filecoin-project/lotus/api/client"
	"github.com/filecoin-project/lotus/storage/sealer/storiface"
	"github.com/google/uuid"
)

const (
	// workerToken is the one in MINER_API_INFO, and minerToken the one that the miner calls with.
	workerToken = "worker.secret.token"
	minerToken  = "miner.secret.token"
	readerToken = "reader.secret.token"
)

type result struct {
	call  storiface.CallID
	proof []byte
	err   *storiface.CallError
}

// miner stands in for lotus-miner: Lotus's API and permissions, served by go-jsonrpc. Its scheduler
// and its state machine need filecoin-ffi, so the tests act as those.
type miner struct {
	api.StorageMinerStub
	address string
	server  *http.Server
	version atomic.Uint32
	session atomic.Value
	// refusesResults makes it fail each Return call, and refused counts those.
	refusesResults atomic.Bool
	refused        atomic.Int32
	registrations  chan string
	results        chan result
}

func startMiner(t *testing.T) *miner {
	m := &miner{address: "127.0.0.1:0", registrations: make(chan string, 100), results: make(chan result, 100)}
	m.version.Store(uint32(api.MinerAPIVersion0))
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
	rpc := jsonrpc.NewServer(jsonrpc.WithServerErrors(api.RPCErrors))
	rpc.Register("Filecoin", api.PermissionedStorMinerAPI(m))
	routes := http.NewServeMux()
	routes.Handle("/rpc/v0", &auth.Handler{Verify: m.AuthVerify, Next: rpc.ServeHTTP})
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
	switch token {
	case workerToken:
		return api.AllPermissions, nil
	case minerToken:
		return []auth.Permission{api.PermAdmin}, nil
	case readerToken:
		return []auth.Permission{api.PermRead}, nil
	}
	return nil, fmt.Errorf("cannot verify %s", token)
}

func (m *miner) Version(context.Context) (api.APIVersion, error) {
	return api.APIVersion{APIVersion: api.Version(m.version.Load())}, nil
}

func (m *miner) Session(context.Context) (uuid.UUID, error) {
	return m.session.Load().(uuid.UUID), nil
}

func (m *miner) ActorAddress(context.Context) (address.Address, error) {
	return address.NewIDAddress(1000)
}

// dial gives Lotus's own client for a worker.
func dial(url, token string) (api.Worker, jsonrpc.ClientCloser, error) {
	return client.NewWorkerRPCV0(context.Background(), url, http.Header{"Authorization": {"Bearer " + token}})
}

// WorkerConnect calls the worker before it answers, as the real one does.
func (m *miner) WorkerConnect(ctx context.Context, url string) error {
	worker, hangUp, err := dial(url, minerToken)
	if err != nil {
		return err
	}
	defer hangUp()
	version, versionErr := worker.Version(ctx)
	_, sessionErr := worker.Session(ctx)
	_, infoErr := worker.Info(ctx)
	_, typesErr := worker.TaskTypes(ctx)
	if err := errors.Join(versionErr, sessionErr, infoErr, typesErr); err != nil {
		return err
	}
	if !version.EqMajorMinor(api.WorkerAPIVersion0) {
		return fmt.Errorf("the worker has version %v", version)
	}
	m.registrations <- url
	return nil
}

func (m *miner) take(r result) error {
	if m.refusesResults.Load() {
		m.refused.Add(1)
		return errors.New("the datastore is closed")
	}
	m.results <- r
	return nil
}

func (m *miner) ReturnSealCommit2(_ context.Context, call storiface.CallID, proof storiface.Proof, err *storiface.CallError) error {
	return m.take(result{call, proof, err})
}

func (m *miner) ReturnProveReplicaUpdate2(_ context.Context, call storiface.CallID, proof storiface.ReplicaUpdateProof, err *storiface.CallError) error {
	return m.take(result{call, proof, err})
}

func receive[T any](t *testing.T, values chan T) T {
	t.Helper()
	select {
	case value := <-values:
		return value
	case <-time.After(patience):
		t.Fatal("the miner waited in vain")
		panic("not reached")
	}
}

// nextWorker waits for a registration, and returns its URL and a client for it.
func (m *miner) nextWorker(t *testing.T) (string, api.Worker) {
	t.Helper()
	url := receive(t, m.registrations)
	worker, hangUp, err := dial(url, minerToken)
	check(t, err)
	t.Cleanup(hangUp)
	return url, worker
}
