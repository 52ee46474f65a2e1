"""Runs a flow of nests in one work-group, which takes the place of each nest's work-groups in turn."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from plait.codegen import memory
from plait.codegen.collectives import Exchange
from plait.codegen.ctext import Code
from plait.codegen.loops import NestEvaluator
from plait.codegen.machine import Machine
from plait.codegen.memory import Tensor
from plait.codegen.statements import Value
from plait.ir.flow import Flow, If, Repeat, While
from plait.ir.index import ZERO, Index
from plait.ir.node import Node
from plait.ir.schedule import Nest


class Solo:
    def __init__(self, m: Machine, tensors: Mapping[Node, Tensor], emitter: Callable[[Nest], NestEvaluator]) -> None:
        self.m, self.tensors, self.emitter, self.exchange = m, tensors, emitter, Exchange(m)

    def run(self, flow: Flow) -> None:
        m = self.m
        for step in flow:
            if isinstance(step, Repeat):
                with m.trips(step.counter):
                    self.run(step.body)
            elif isinstance(step, While):
                with m.trips(None):
                    m.leave_unless(self._decide(step))
                    self.run(step.body)
            elif isinstance(step, If):
                flag = self._decide(step)
                for condition, side in ((flag, step.body), (m.apply("invert", flag), step.otherwise)):
                    with m.when(condition):
                        self.run(side)
            else:
                self._nest(step)

    def _nest(self, nest: Nest) -> None:
        self.m.forget_reads()
        evaluator = self.emitter(nest)
        evaluator.exchange = self.exchange
        with self.m.loop(Index(nest.schedule.groups)) as group, self.exchange.repeated():
            evaluator.run(group)
        self._barrier()

    def _decide(self, step: While | If) -> Value:
        m = self.m
        self.run(step.test)
        m.forget_reads()
        flag = m.variable("flag", memory.load(m, self.tensors[step.flag], ZERO))
        self._barrier()
        return m.read(flag)

    def _barrier(self) -> None:
        if self.m.group_size > 1:
            self.m.do(Code("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)"))
