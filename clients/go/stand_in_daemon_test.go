package clients

import (
	"net"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// answer is what the stand-in daemon replies to one Prove: the error, or else COMPLETED with the proof.
type answer struct {
	proof []byte
	err   error
}

var someProof = answer{proof: make([]byte, 192)}

// newSiteWithStandInDaemon is for tests of the worker alone, which has one slot. Each Prove waits for an
// answer from the channel, so the test decides when a call ends. The channel holds several.
func newSiteWithStandInDaemon(t *testing.T) (site, chan answer) {
	site, answers, messages := newSite(t), make(chan answer, 10), wireMessages(t)
	site.flags = []string{"--concurrent", "1"}
	handle := func(_ any, stream grpc.ServerStream) error {
		if method, _ := grpc.MethodFromServerStream(stream); !strings.HasSuffix(method, "/Prove") {
			return status.Error(codes.Unimplemented, "this is a stand-in")
		}
		if err := stream.RecvMsg(dynamicpb.NewMessage(messages.ByName("ProveRequest"))); err != nil {
			return err
		}
		select {
		case <-stream.Context().Done():
			return stream.Context().Err()
		case next := <-answers:
			if next.err != nil {
				return next.err
			}
			response := dynamicpb.NewMessage(messages.ByName("ProveResponse"))
			result := response.Mutable(field(response, "result")).Message()
			result.Set(field(result, "status"), protoreflect.ValueOfEnum(statusCompleted))
			result.Set(field(result, "proof"), protoreflect.ValueOfBytes(next.proof))
			return stream.SendMsg(response)
		}
	}
	listener, err := net.Listen("unix", strings.TrimPrefix(site.daemon, "unix://"))
	check(t, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(handle), grpc.MaxRecvMsgSize(maxMessageBytes))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return site, answers
}
