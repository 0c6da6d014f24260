//! The settings for compiling, and the order of its stages.

use std::collections::HashSet;
use std::sync::Arc;

use tensor_core::{Device, Result, bail};

use super::lower::Lowering;
use super::program::Program;
use crate::ir::{Graph, Kind, Module, Store, Value};
use crate::passes::fold::Folder;
use crate::passes::preconditions::Preconditions;
use crate::passes::{
    Pass, aliasing, chains, common, dead, epilogues, narrow, pack, patterns, recompute, views,
};

/// The settings for compiling. [`Module::compile`] uses the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct Compiler {
    pub(crate) passes: Vec<Pass>,
    pub(crate) budget: Option<usize>,
    /// Weights that never change, but that are states so that they can be offloaded.
    pub(crate) frozen: HashSet<Value>,
}

impl Default for Compiler {
    fn default() -> Compiler {
        Compiler::new()
    }
}

impl Compiler {
    /// Every pass, and no budget.
    pub fn new() -> Compiler {
        Compiler { passes: Pass::ALL.into(), budget: None, frozen: HashSet::new() }
    }

    /// Runs only these passes. Their order is fixed.
    pub fn passes(self, passes: &[Pass]) -> Compiler {
        Compiler { passes: passes.into(), ..self }
    }

    /// Keeps a context within `bytes`, by offloading if it must: see [`Program::context_with_offload`].
    pub fn budget(self, bytes: usize) -> Compiler {
        Compiler { budget: Some(bytes), ..self }
    }

    /// Compiles every function for `device`, and leaves the module as it was. Constants that are in
    /// another memory space are transferred, and those that are in files are read.
    ///
    /// # Errors
    /// Fails if the device lacks a kernel or is out of memory, if a file cannot be read, if an op on constants fails, or if
    /// one step needs more than the budget.
    pub fn compile(&self, module: &Module, device: &Device) -> Result<Program> {
        self.finish(self.start(module), device)
    }

    /// As [`Compiler::compile`], but each of the module's constants is freed as soon as it has been
    /// packed, folded or transferred, unless a clone or a program holds it.
    ///
    /// # Errors
    /// Fails as [`Compiler::compile`] does, and the module is then gone.
    pub fn consume(&self, module: Module, device: &Device) -> Result<Program> {
        let started = self.start(&module);
        drop(module);
        self.finish(started, device)
    }

    fn runs(&self, pass: Pass) -> bool {
        self.passes.contains(&pass)
    }

    fn start(&self, module: &Module) -> (Vec<Graph>, Lowering, Arc<Store>) {
        let graphs = module.functions.iter().map(|function| Graph::of(module, function)).collect();
        (graphs, Lowering::new(module, self.runs(Pass::PackWeights)), module.store.clone())
    }

    fn simplify(&self, graph: &mut Graph, folder: &mut Folder<'_>) -> Result<()> {
        if self.runs(Pass::CommonSubexpressions) {
            common::run(graph);
        }
        if self.runs(Pass::FoldConstants) { folder.run(graph) } else { Ok(()) }
    }

    /// Runs the passes that change only the nodes. The others have work to do even when they are off.
    fn optimise(&self, graph: &mut Graph, folder: &mut Folder<'_>) -> Result<()> {
        self.simplify(graph, folder)?;
        if self.runs(Pass::FusePatterns) && patterns::run(graph) {
            self.simplify(graph, folder)?;
        }
        if self.runs(Pass::NarrowRows) {
            narrow::run(graph);
        }
        if self.runs(Pass::Recompute) {
            recompute::run(graph);
        }
        if self.runs(Pass::FuseEpilogues) {
            epilogues::run(graph);
        }
        #[cfg(feature = "conv")]
        if crate::passes::convolutions::run(
            graph,
            self.runs(Pass::FuseEpilogues),
            self.runs(Pass::FoldConstants),
        ) {
            folder.run(graph)?;
        }
        if self.runs(Pass::FuseChains) { chains::run(graph) } else { Ok(()) }
    }

    fn finish(
        &self,
        (graphs, mut lowering, store): (Vec<Graph>, Lowering, Arc<Store>),
        device: &Device,
    ) -> Result<Program> {
        let (mut folder, mut optimised) = (Folder::new(&store, device), Vec::new());
        for mut graph in graphs {
            if let Some(node) = graph.nodes.iter().find(|node| matches!(node.kind, Kind::Parameter))
            {
                bail!(
                    InvalidArgument,
                    "compile: {} has no value: compile `module.with_parameters(..)`, or a `Training`",
                    node.title()
                );
            }
            let preconditions = Preconditions::of(&graph, |value| lowering.code.leaf(value))?;
            dead::run(&mut graph, &preconditions, self.runs(Pass::DeadNodes));
            self.optimise(&mut graph, &mut folder)?;
            let geometries =
                views::run(&mut graph, self.runs(Pass::Views), self.runs(Pass::ChannelsLast));
            if self.runs(Pass::PackWeights) {
                pack::in_each_run(&mut graph, &self.frozen);
            }
            lowering.packer.note(&graph, &geometries);
            optimised.push((graph, preconditions, geometries));
        }
        for (graph, preconditions, geometries) in optimised {
            let storages = aliasing::run(&graph, &geometries, self.runs(Pass::InPlace));
            lowering.add(&graph, preconditions, &geometries, &storages)?;
        }
        drop(folder);
        lowering.hold_states()?;
        let Lowering { code, constants, .. } = lowering;
        let constants =
            constants.into_iter().map(|form| form.make(&store, device)).collect::<Result<_>>()?;
        Program::new(Arc::new(code), constants, store, self.budget, device)
    }
}

impl Module {
    /// [`Compiler::compile`] with the default settings.
    ///
    /// # Errors
    /// Fails as [`Compiler::compile`] does.
    pub fn compile(&self, device: &Device) -> Result<Program> {
        Compiler::new().compile(self, device)
    }

    /// [`Compiler::consume`] with the default settings.
    ///
    /// # Errors
    /// Fails as [`Compiler::consume`] does.
    pub fn into_program(self, device: &Device) -> Result<Program> {
        Compiler::new().consume(self, device)
    }
}
