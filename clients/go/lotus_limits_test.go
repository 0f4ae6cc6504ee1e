package clients

// The worker among floods, garbage and peers that misbehave.

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestSilentConnectionsGiveWayToTheMiner(t *testing.T) {
	snap := newTask(t, "snap-2k")
	t.Parallel()
	site, _ := newSiteWithStandInDaemon(t)
	start(t, afterShell("ulimit -n 1024", site.workerCommand(t, workerToken)))
	address, worker := site.nextWorker(t)
	parsed, err := url.Parse(address)
	check(t, err)
	for range 1030 {
		connection, err := net.Dial("tcp", parsed.Host)
		check(t, err)
		defer connection.Close()
	}
	http.DefaultClient.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = snap.dispatch(ctx, worker)
	check(t, err)
	if stored := site.storedCalls(t); len(stored) != 1 {
		t.Errorf("these calls are stored: %v", stored)
	}
}

func TestTheWorkerServesAndEndsAlthoughNoOneReadsItsLog(t *testing.T) {
	t.Parallel()
	site := newSite(t)
	unread, log, err := os.Pipe()
	check(t, err)
	defer unread.Close()
	defer log.Close()
	command := site.workerCommand(t, workerToken)
	command.Stdout, command.Stderr = log, log
	process := start(t, command)
	_, worker := site.nextWorker(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	// Each of these is three lines of the log, and together they are more than a pipe holds.
	for range 200 {
		call, err := worker.SealCommit2(ctx, sectorRef{ProofType: 99}, nil)
		check(t, err)
		expectFailure(t, site.miner, call, "no seal proof type")
	}
	check(t, process.stop())
}

func TestOnlyWhatCanNeverSucceedIsReportedToTheMiner(t *testing.T) {
	snap := newTask(t, "snap-2k")
	t.Parallel()
	site, answers := newSiteWithStandInDaemon(t)
	_, _, worker := site.startWorker(t)
	for _, code := range []codes.Code{codes.InvalidArgument, codes.Unimplemented} {
		answers <- answer{err: status.Error(code, "never")}
		answers <- someProof
		expectFailure(t, site.miner, snap.send(t, worker), "never")
		<-answers
	}

	answers <- answer{err: status.Error(codes.Unavailable, "not now")}
	answers <- answer{proof: nil}
	answers <- someProof
	snap.send(t, worker)
	if got := receive(t, site.results); got.err != nil || len(got.proof) != len(someProof.proof) {
		t.Error(got)
	}
}

func TestAWastefulCallFailsInAtMostFiveTimesItsSize(t *testing.T) {
	const size = 30 << 20
	const sector, link = `{"ID":{"Miner":1,"Number":2},"ProofType":5}`, `{"/":""}`
	links := strings.Repeat(link+",", 3)
	for name, rest := range map[string]string{
		"empty strings":  links + "[" + strings.Repeat(`"",`, size/3) + `""]`,
		"control bytes":  `"` + strings.Repeat("\x7f", size) + `"`,
		"control escape": `"` + strings.Repeat(`\b`, size/2) + `"`,
	} {
		t.Run(name, func(t *testing.T) {
			site := newSite(t)
			process, address, _ := site.startWorker(t)
			before := process.peakBytes(t)
			const call = `{"jsonrpc":"2.0","id":1,"method":"Filecoin.ProveReplicaUpdate2","params":[%s,%s]}`
			request, err := http.NewRequest("POST", address, strings.NewReader(fmt.Sprintf(call, sector, rest)))
			check(t, err)
			request.Header.Set("Authorization", "Bearer "+minerToken)
			reply, err := http.DefaultClient.Do(request)
			check(t, err)
			check(t, reply.Body.Close())
			if reply.StatusCode == http.StatusOK && receive(t, site.results).err == nil {
				t.Error("the call has not failed")
			}
			if growth := process.peakBytes(t) - before; growth > 5*size {
				t.Errorf("%d bytes have taken %d", size, growth)
			}
		})
	}
}

func TestAnEndlessAnswerOfTheMinerIsCutOff(t *testing.T) {
	const mostBytes = 256 << 20
	sent := make(chan int, 100)
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		bytes, spaces := 0, []byte(strings.Repeat(" ", 1<<20))
		for ; bytes < mostBytes; bytes += len(spaces) {
			if _, err := reply.Write(spaces); err != nil {
				break
			}
		}
		sent <- bytes
	}))
	defer server.Close()
	site := newSite(t)
	site.address = server.Listener.Addr().String()
	process := start(t, site.workerCommand(t, workerToken))
	defer process.kill()
	process.logged(t, "as a miner does")
	if receive(t, sent) == mostBytes {
		t.Error("the worker has read all of the answer")
	}
}
