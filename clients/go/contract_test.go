package clients

// Lotus's client for a worker is go-jsonrpc's client over a table of methods. This file declares the
// part of that contract which cuzk serves, with Go types whose JSON is that of Lotus's own.

import (
	"context"
	"net/http"

	"github.com/filecoin-project/go-jsonrpc"
	"github.com/google/uuid"
	"github.com/ipfs/go-cid"
)

const (
	minerAPIVersion  = 0x01_05_00
	workerAPIVersion = 0x01_07_00

	commit2Task = "seal/v0/commit/2"
	updateTask  = "seal/v0/provereplicaupdate/2"

	windowPostTask  = "post/v0/windowproof"
	winningPostTask = "post/v0/winningproof"
)

type sealType int64

// sealType2KiB is V1_1 for sectors of 2 KiB.
const sealType2KiB sealType = 5

type sectorID struct{ Miner, Number uint64 }

type sectorRef struct {
	ID        sectorID
	ProofType sealType
}

type postType int64

const (
	winningPostType2KiB postType = 0
	windowPostType2KiB  postType = 10
)

type sectorChallenge struct {
	SealProof    sealType
	SectorNumber uint64
	SealedCID    cid.Cid
	Challenge    []uint64
	Update       bool
}

type postProof struct {
	PoStProof  postType
	ProofBytes []byte
}

type windowPostResult struct {
	PoStProofs postProof
	Skipped    []sectorID
}

type callID struct {
	Sector sectorID
	ID     uuid.UUID
}

type callError struct {
	Code    int
	Message string
}

// workerJob is an entry of the miner's WorkerJobs. One that is prepared has no call's id yet.
type workerJob struct {
	ID      callID
	Sector  sectorID
	Task    string
	RunWait int
}

const (
	jobRuns       = 0
	jobIsPrepared = 1
)

// taskNeeds is what the miner's scheduler charges for one task.
type taskNeeds struct {
	MinMemory, MaxMemory, BaseMinMemory              uint64
	MaxParallelism, MaxParallelismGPU, MaxConcurrent int
	GPUUtilization                                   float64
}

type workerInfo struct {
	Hostname        string
	IgnoreResources bool
	Resources       struct {
		MemPhysical, MemUsed, MemSwap, MemSwapUsed, CPUs uint64
		GPUs                                             []string
		Resources                                        map[string]map[sealType]taskNeeds
	}
}

// workerClient is filled in by go-jsonrpc.
type workerClient struct {
	Version             func(context.Context) (uint32, error)
	Session             func(context.Context) (uuid.UUID, error)
	TaskTypes           func(context.Context) (map[string]struct{}, error)
	Info                func(context.Context) (workerInfo, error)
	SealCommit2         func(context.Context, sectorRef, []byte) (callID, error)
	ProveReplicaUpdate2 func(context.Context, sectorRef, cid.Cid, cid.Cid, cid.Cid, [][]byte) (callID, error)
	GenerateWindowPoSt  func(context.Context, postType, uint64, []sectorChallenge, int, []byte) (windowPostResult, error)
	GenerateWinningPoSt func(context.Context, postType, uint64, []sectorChallenge, []byte) ([]postProof, error)
}

func dial(url, token string) (*workerClient, jsonrpc.ClientCloser, error) {
	var worker workerClient
	header := http.Header{"Authorization": {"Bearer " + token}}
	hangUp, err := jsonrpc.NewMergeClient(context.Background(), url, "Filecoin", []any{&worker}, header)
	return &worker, hangUp, err
}
