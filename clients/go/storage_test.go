package clients

// A stand-in for lotus-miner's index of sectors and for its storage servers. The sectors are really sealed.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/ipfs/go-cid"
	"github.com/multiformats/go-multihash"
)

type opening struct {
	Challenges []uint64
	Proof      []byte
}

type sealedSector struct {
	Number   uint64
	CommR    []byte
	Update   bool
	Openings map[postType]opening
}

type sealedSectors struct {
	Randomness []byte
	// Sectors are numbered from 1, and the second is snapped.
	Sectors []sealedSector
}

var sealOnce = sync.OnceValues(func() (sealed sealedSectors, err error) {
	output, err := exec.Command(filepath.Join(filepath.Dir(os.Getenv("CUZK")), "examples/sealed_sectors")).Output()
	return sealed, errors.Join(err, json.Unmarshal(output, &sealed))
})

func sealedCID(commR []byte) cid.Cid {
	// Encode has no failing case.
	hash, _ := multihash.Encode(commR, multihash.POSEIDON_BLS12_381_A1_FC1)
	return cid.NewCidV1(cid.FilCommitmentSealed, hash)
}

// A state is how one server answers for a sector. It is the first part of that server's path.
const (
	intact  = "intact"
	missing = "missing"
	hanging = "hanging"
	// damaged has a wrong hash in a Merkle path, which only the daemon finds.
	damaged = "damaged"
	// foreign has the files of the first sector, and misnamed gives that sector's proof as it is.
	foreign  = "foreign"
	misnamed = "misnamed"
	endless  = "endless"
)

type storage struct {
	sealedSectors
	lock sync.Mutex
	// copies has the states of a sector's copies. Without an entry, it has one that is intact.
	copies map[uint64][]string
	// hangingReads counts the reads that hang now.
	hangingReads int
}

func (m *miner) store(t *testing.T, copies map[uint64][]string) *storage {
	sealed, err := sealOnce()
	check(t, err)
	s := &storage{sealedSectors: sealed, copies: copies}
	m.storage.Store(s)
	return s
}

func (s *storage) countHanging(change int) int {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.hangingReads += change
	return s.hangingReads
}

type foundSector struct{ BaseURLs []string }

func (m *miner) StorageFindSector(ctx context.Context, id sectorID, files int, _ uint64, _ bool) ([]foundSector, error) {
	found := []foundSector{}
	s := m.storage.Load()
	if id.Miner != minerNumber || files != map[bool]int{false: 6, true: 24}[s.Sectors[id.Number-1].Update] {
		return found, nil
	}
	states, isListed := s.copies[id.Number]
	if !isListed {
		states = []string{intact}
	}
	for _, state := range states {
		found = append(found, foundSector{[]string{"http://" + m.address + "/" + state + "/remote"}})
	}
	return found, require(ctx, "admin")
}

func (m *miner) SectorsListInStates(context.Context, []string) ([]uint64, error) {
	if m.storage.Load() == nil {
		return nil, nil
	}
	return []uint64{1}, nil
}

// serveVanillaProof does not check SealedCID, and writes it into the proof, as the real handler does.
func (m *miner) serveVanillaProof(w http.ResponseWriter, r *http.Request) {
	var asked struct {
		Miner     uint64
		Sector    sectorChallenge
		ProofType postType
	}
	if err := errors.Join(require(r.Context(), "admin"), json.NewDecoder(r.Body).Decode(&asked)); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	s := m.storage.Load()
	sector := s.Sectors[asked.Sector.SectorNumber-1]
	own, first := sector.Openings[asked.ProofType], s.Sectors[0].Openings[asked.ProofType]
	proof := bytes.Clone(own.Proof)
	if !slices.Equal(asked.Sector.Challenge, own.Challenges) {
		// It stands for a proof of other challenges, which is well formed and of no use for a PoSt.
		proof = bytes.Clone(s.Sectors[len(s.Sectors)-1].Openings[asked.ProofType].Proof)
	}
	const numberEnd, commREnd, firstSibling = 8, 40, 140
	hash := asked.Sector.SealedCID.Hash()
	copy(proof[numberEnd:commREnd], hash[len(hash)-32:])
	switch r.PathValue("state") {
	case missing:
		http.Error(w, "sector not found", http.StatusInternalServerError)
		return
	case hanging:
		s.countHanging(1)
		defer s.countHanging(-1)
		<-r.Context().Done()
		return
	case endless:
		for err := error(nil); err == nil; {
			_, err = w.Write(proof)
		}
		return
	case damaged:
		proof[firstSibling] ^= 1
	case foreign:
		copy(proof[commREnd:], first.Proof[commREnd:])
	case misnamed:
		proof = first.Proof
	}
	_, _ = w.Write(proof)
}

// challenge lists sectors as the miner does in a call.
func (s *storage) challenge(proofType postType, numbers ...uint64) (challenges []sectorChallenge) {
	for _, number := range numbers {
		sector := s.Sectors[number-1]
		opened := sector.Openings[proofType].Challenges
		challenges = append(challenges, sectorChallenge{sealType2KiB, number, sealedCID(sector.CommR), opened, sector.Update})
	}
	return challenges
}

// verify has the stock verifier judge the proof of one partition, for the sectors as they were sealed.
func (s *storage) verify(t *testing.T, proof postProof, index int, numbers ...uint64) {
	t.Helper()
	var proofs [][]byte
	for _, number := range numbers {
		proofs = append(proofs, s.Sectors[number-1].Openings[proof.PoStProof].Proof)
	}
	kind := map[postType]string{windowPostType2KiB: "WINDOW_POST_PARTITION", winningPostType2KiB: "WINNING_POST"}
	request, err := json.Marshal(map[string]any{
		"proof_kind": kind[proof.PoStProof], "registered_proof": proof.PoStProof, "miner_id": minerNumber,
		"randomness": s.Randomness, "partition_index": index, "vanilla_proofs": proofs,
	})
	check(t, err)
	path := filepath.Join(t.TempDir(), "request.json")
	check(t, os.WriteFile(path, request, 0o600))
	sample{path, request}.verify(t, proof.ProofBytes)
}
