//! The names, numbers and types that Curio's generated client was built with.

use std::collections::BTreeMap;

use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{FieldDescriptorProto, FileDescriptorSet};

const CONTRACT: &str = "
    SubmitProofRequest request_id=1:string proof_kind=2:ProofKind sector_size=3:uint64
        registered_proof=4:uint64 priority=5:Priority vanilla_proof=10:bytes
        vanilla_proofs=11:bytes[] sector_number=20:uint64 miner_id=21:uint64 randomness=22:bytes
        partition_index=23:uint32 comm_r_old=30:bytes comm_r_new=31:bytes comm_d_new=32:bytes;
    SubmitProofResponse job_id=1:string queue_position=2:uint32 assigned_gpu=3:string;
    AwaitProofRequest job_id=1:string timeout_ms=2:uint64;
    AwaitProofResponse job_id=1:string status=2:Status proof=3:bytes error_message=4:string
        queue_wait_ms=10:uint64 srs_load_ms=11:uint64 synthesis_ms=12:uint64
        gpu_compute_ms=13:uint64 total_ms=14:uint64;
    ProveRequest submit=1:SubmitProofRequest;
    ProveResponse result=1:AwaitProofResponse;
    CancelProofRequest job_id=1:string;
    CancelProofResponse was_running=1:bool;
    GetStatusRequest;
    GetMetricsRequest;
    GetStatusResponse gpus=1:GPUStatus[] loaded_srs=2:SRSStatus[] queues=3:QueueStatus[]
        total_proofs_completed=4:uint64 total_proofs_failed=5:uint64 uptime_seconds=6:uint64
        pinned_memory_bytes=7:uint64 pinned_memory_limit_bytes=8:uint64;
    GPUStatus ordinal=1:uint32 name=2:string vram_total_bytes=3:uint64 vram_free_bytes=4:uint64
        current_job_id=5:string current_proof_kind=6:string;
    SRSStatus circuit_id=1:string tier=2:Tier size_bytes=3:uint64 ref_count=4:uint32;
    QueueStatus proof_kind=1:string pending=2:uint32 in_progress=3:uint32;
    GetMetricsResponse prometheus_text=1:string;
    PreloadSrsRequest circuit_id=1:string;
    EvictSrsRequest circuit_id=1:string;
    PreloadSrsResponse already_loaded=1:bool load_time_ms=2:uint64;
    EvictSrsResponse was_loaded=1:bool freed_bytes=2:uint64;
    ProofKind PROOF_KIND_UNSPECIFIED=0 POREP_SEAL_COMMIT=1 SNAP_DEALS_UPDATE=2
        WINDOW_POST_PARTITION=3 WINNING_POST=4;
    Priority PRIORITY_UNSPECIFIED=0 LOW=1 NORMAL=2 HIGH=3 CRITICAL=4;
    Status UNKNOWN=0 COMPLETED=1 FAILED=2 CANCELLED=3 TIMEOUT=4;
    Tier HOT=0 WARM=1 COLD=2;";

fn spelt(field: &FieldDescriptorProto) -> String {
    let scalar = field.r#type().as_str_name()["TYPE_".len()..].to_lowercase();
    let named = field
        .type_name
        .as_ref()
        .and_then(|name| name.rsplit('.').next());
    let repeated = if field.label() == Label::Repeated {
        "[]"
    } else {
        ""
    };
    format!(
        "{}={}:{}{repeated}",
        field.name(),
        field.number(),
        named.unwrap_or(&scalar)
    )
}

#[test]
fn our_file_has_every_field_and_method_as_curio_has_it() {
    let file = FileDescriptorSet::decode(cuzk_client::wire::DESCRIPTORS)
        .unwrap()
        .file
        .remove(0);
    let mut ours = BTreeMap::<&str, Vec<String>>::new();
    for message in &file.message_type {
        // Curio's client skips the fields that it does not know. Ours are numbered from 100.
        let curios = message.field.iter().filter(|field| field.number() < 100);
        ours.insert(message.name(), curios.map(spelt).collect());
    }
    for choice in file
        .message_type
        .iter()
        .flat_map(|m| &m.enum_type)
        .chain(&file.enum_type)
    {
        let values = choice
            .value
            .iter()
            .map(|value| format!("{}={}", value.name(), value.number()));
        ours.insert(choice.name(), values.collect());
    }
    for entry in CONTRACT.split_terminator(';') {
        let words: Vec<_> = entry.split_whitespace().collect();
        assert_eq!(ours[words[0]], words[1..]);
    }

    assert_eq!(
        (file.package(), file.service[0].name()),
        ("cuzk.v1", "ProvingEngine")
    );
    let names = "SubmitProof AwaitProof Prove CancelProof GetStatus GetMetrics PreloadSRS EvictSRS";
    for (i, name) in names.split(' ').enumerate() {
        let method = &file.service[0].method[i];
        let stem = name.replace("SRS", "Srs");
        assert_eq!(
            [method.name(), method.input_type(), method.output_type()],
            [
                name,
                &format!(".cuzk.v1.{stem}Request"),
                &format!(".cuzk.v1.{stem}Response")
            ]
        );
    }
}
