package clients

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// nonInteractive2KiB is the seal type that the tasks here claim, since only its key can be had in a test.
const nonInteractive2KiB sealType = 15

// fullSizeOutput repeats the partitions of a 32 GiB sample until there are the 126 of a non-interactive PoRep.
func fullSizeOutput(t *testing.T, k task) []byte {
	var envelope struct{ Phase1Out []byte }
	var output map[string]json.RawMessage
	var bySize map[string][]json.RawMessage
	check(t, json.Unmarshal(k.Envelope, &envelope))
	check(t, json.Unmarshal(envelope.Phase1Out, &output))
	check(t, json.Unmarshal(output["vanilla_proofs"], &bySize))
	partitions := bySize["StackedDrg32GiBV1"]

	text := bytes.NewBufferString(`{"registered_proof":"StackedDrg2KiBV1_2_Feat_NonInteractivePoRep"`)
	text.WriteString(`,"vanilla_proofs":{"StackedDrg32GiBV1":[`)
	for index := range 126 {
		text.Write(partitions[index%len(partitions)])
		text.WriteByte(',')
	}
	text.Truncate(text.Len() - 1)
	text.WriteString("]}")
	for _, field := range []string{"comm_r", "comm_d", "replica_id", "seed", "ticket"} {
		fmt.Fprintf(text, `,%q:%s`, field, output[field])
	}
	text.WriteByte('}')
	return text.Bytes()
}

// The daemon can name the true seal type only after it has decoded all of the output.
func TestATaskOfFullSizeReachesTheDaemonWhole(t *testing.T) {
	const verdict = "the sector was sealed as type 8"
	newSample(t, "porep-2k")
	k := taskOf(t, seededSample(t, "porep-32g", 0))
	output := fullSizeOutput(t, k)
	if len(output) < 450<<20 {
		t.Fatalf("the output has only %d bytes", len(output))
	}
	site := newSite(t)
	daemon, _ := startDaemon(t, site.daemon)

	_, _, worker := site.startWorker(t)
	call, err := worker.SealCommit2(t.Context(), k.ref(nonInteractive2KiB), output)
	check(t, err)
	expectFailure(t, site.miner, call, verdict)

	path := filepath.Join(t.TempDir(), "c1.json")
	file, err := json.Marshal(map[string]any{"SectorNum": k.Sector, "Phase1Out": output})
	check(t, err)
	check(t, os.WriteFile(path, file, 0o600))
	prove := cuzk(t, "prove", path, "--miner", "1000", "--output", path+".proof", "--remote", site.daemon)
	if answer, _ := prove.CombinedOutput(); !strings.Contains(string(answer), verdict) {
		t.Fatalf("cuzk prove says %s", answer)
	}

	processor := cuzk(t, "processor", "c2", "--remote", site.daemon)
	line := fmt.Appendf(nil, `{"id":1,"task":{"prover_id":[232,7%s],"miner_id":1000,"sector_id":%d,"c1out":%s}}`,
		strings.Repeat(",0", 30), k.Sector, output)
	processor.Stdin = bytes.NewReader(line)
	if answer, err := processor.Output(); err != nil || !strings.Contains(string(answer), verdict) {
		t.Fatalf("the processor says %s: %v", answer, err)
	}
	until(t, "the daemon has judged all three", func() bool { return strings.Count(daemon.log(), verdict) == 3 })
}
