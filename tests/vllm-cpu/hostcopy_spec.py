"""Test aid: an out-of-tree offloading spec for vLLM 0.32 on CPU.

vLLM's scheduler, CPU tier, fs tier and metrics are used unchanged. Only the
device<->host copy, which needs a GPU, is replaced by a plain memory copy.
Handles one KV group and one block per chunk.
"""

import time

import torch
from vllm.v1.kv_offload.base import OffloadingWorker, TransferResult
from vllm.v1.kv_offload.cpu.shared_offload_region import SharedOffloadRegion
from vllm.v1.kv_offload.tiering.spec import TieringOffloadingSpec


class HostCopyWorker(OffloadingWorker):
    def __init__(self, caches, region):
        self.region, self.done = region, []
        self.engine = [t.tensor.view(torch.int8).view(-1, t.page_size_bytes) for t in caches.tensors]
        self.tier = [region.create_next_worker_view(t.page_size_bytes) for t in caches.tensors]

    def _copy(self, job, sources, source_ids, targets, target_ids):
        began, moved = time.perf_counter(), 0
        for source, target in zip(sources, targets, strict=False):
            for i, j in zip(source_ids, target_ids, strict=True):
                target[int(j)].copy_(source[int(i)])
                moved += source.shape[1]
        self.done.append(TransferResult(job, True, moved, time.perf_counter() - began))
        return True

    def submit_store(self, job_id, src_spec, dst_spec):
        return self._copy(job_id, self.engine, src_spec.block_ids, self.tier, dst_spec.block_ids)

    def submit_load(self, job_id, src_spec, dst_spec):
        return self._copy(job_id, self.tier, src_spec.block_ids, self.engine, dst_spec.block_ids)

    def get_finished(self):
        done, self.done = self.done, []
        return done

    def wait(self, job_ids):
        pass

    def shutdown(self):
        self.tier.clear()
        self.region.cleanup()


class HostCopySpec(TieringOffloadingSpec):
    def get_worker(self, kv_caches):
        if self._worker is None:
            assert self.blocks_per_chunk == 1
            region = SharedOffloadRegion(
                engine_id=self._engine_id,
                num_chunks=self.num_chunks,
                rank=0,
                kv_bytes_per_chunk=self.kv_bytes_per_chunk,
                cpu_page_size=self.cpu_page_size_per_worker,
            )
            self._worker = HostCopyWorker(kv_caches, region)
        return self._worker
