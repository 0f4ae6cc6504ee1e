package clients

// Curio's package lib/cuzk is a thin layer over grpc-go. These tests use grpc-go as that layer does:
// without TLS, with its limit on messages, its ids and its priorities, and only the method Prove.

import (
	"context"
	"fmt"
	"testing"

	"github.com/bufbuild/protocompile"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

const (
	maxMessageBytes = 256 << 20
	statusCompleted = 1
)

type curio struct {
	connection *grpc.ClientConn
	messages   protoreflect.MessageDescriptors
}

// generatedOrder writes fields in the order of their numbers, as Curio's generated code does. Left to
// itself, a dynamic message writes them in a random order.
type generatedOrder struct{}

func (generatedOrder) Name() string { return "proto" }

func (generatedOrder) Marshal(message any) ([]byte, error) {
	return proto.MarshalOptions{Deterministic: true}.Marshal(message.(proto.Message))
}

func (generatedOrder) Unmarshal(data []byte, message any) error {
	return proto.Unmarshal(data, message.(proto.Message))
}

func wireMessages(t *testing.T) protoreflect.MessageDescriptors {
	sources := &protocompile.SourceResolver{ImportPaths: []string{"../../cuzk-client/proto"}}
	files, err := (&protocompile.Compiler{Resolver: sources}).Compile(t.Context(), "cuzk.proto")
	check(t, err)
	return files[0].Messages()
}

func connect(t *testing.T, address string, options ...grpc.DialOption) curio {
	connection, err := grpc.NewClient(address, append(options,
		grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(
			grpc.ForceCodec(generatedOrder{}),
			grpc.MaxCallSendMsgSize(maxMessageBytes),
			grpc.MaxCallRecvMsgSize(maxMessageBytes),
		),
	)...)
	check(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return curio{connection, wireMessages(t)}
}

func field(message protoreflect.Message, name protoreflect.Name) protoreflect.FieldDescriptor {
	return message.Descriptor().Fields().ByName(name)
}

// request is a sample's ProveRequest, with the fields of the JSON object changes set over its own.
func (c curio) request(t *testing.T, s sample, changes string) proto.Message {
	request := dynamicpb.NewMessage(c.messages.ByName("ProveRequest"))
	submit := request.Mutable(field(request, "submit")).Message()
	changed := submit.New().Interface()
	check(t, protojson.Unmarshal(s.json, submit.Interface()))
	check(t, protojson.Unmarshal([]byte(changes), changed))
	proto.Merge(submit.Interface(), changed)
	return request
}

// prove takes every status but COMPLETED for an error, and does not try again.
func (c curio) prove(request proto.Message) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	response := dynamicpb.NewMessage(c.messages.ByName("ProveResponse"))
	if err := c.connection.Invoke(ctx, "/cuzk.v1.ProvingEngine/Prove", request, response); err != nil {
		return nil, err
	}
	result := response.Get(field(response, "result")).Message()
	if result.Get(field(result, "status")).Enum() != statusCompleted {
		return nil, fmt.Errorf("no proof: %v", result)
	}
	return result.Get(field(result, "proof")).Bytes(), nil
}

func TestCurioGetsAllFourKindsOverBothTransports(t *testing.T) {
	for transport, listen := range map[string]string{"unix": "unix://" + socketPath(t), "tcp": "127.0.0.1:0"} {
		_, address := startDaemon(t, listen)
		client := connect(t, address)
		for circuit, changes := range map[string]string{
			"porep-2k":   `{"request_id": "porep-1000-1", "priority": "NORMAL"}`,
			"snap-2k":    `{"request_id": "ps-snap-1000-1-7", "priority": "NORMAL"}`,
			"wpost-2k":   `{"request_id": "wdpost-1000-0-[1 2 3 4 5 6 7 8]", "priority": "HIGH"}`,
			"winning-2k": `{"request_id": "winpost-1000-0102030405060708", "priority": "CRITICAL"}`,
		} {
			sample := newSample(t, circuit)
			request := client.request(t, sample, changes)
			if circuit == "snap-2k" {
				// Proofshare leaves the sector size out.
				submit := request.ProtoReflect().Mutable(field(request.ProtoReflect(), "submit")).Message()
				submit.Clear(field(submit, "sector_size"))
			}
			t.Run(transport+"/"+circuit, func(t *testing.T) {
				t.Parallel()
				proof, err := client.prove(request)
				check(t, err)
				sample.verify(t, proof)
			})
		}
	}
}
