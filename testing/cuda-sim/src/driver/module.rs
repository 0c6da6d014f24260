//! Modules and launches.

use super::{entry, give};
use crate::calls::{self, Out, Text};
use crate::kernel::{Image, Launch, Module, max_shared_bytes_on_request};
use crate::machine::{Handle, Machine};
use crate::queue::Work;
use crate::settings::SETTINGS;
use crate::status::*;

impl Machine {
    fn module(&mut self, handle: Handle) -> Outcome<Module> {
        self.current()?;
        let module = *self.modules.get(handle, INVALID_HANDLE)?;
        self.owns(module.device, "module").map(|()| module)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleLoadData(out: Out<Handle>, image: Text) -> u32 {
    entry("cuModuleLoadData", |m| {
        let device = m.current()?;
        let Some(image) = image.read().as_deref().and_then(Image::parse) else {
            refuse!(INVALID_IMAGE, "the image is not from the simulator's NVRTC")
        };
        give(out, m.modules.add(Module::load(&image, device)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> u32 {
    entry("cuModuleUnload", |m| {
        m.module(module)?;
        m.functions.0.retain(|_, function| function.module != module);
        m.modules.remove(module, INVALID_HANDLE)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleGetFunction(out: Out<Handle>, module: Handle, name: Text) -> u32 {
    entry("cuModuleGetFunction", |m| {
        let Some(name) = name.read() else { refuse!(INVALID_VALUE, "the name is null") };
        let function = m.module(module)?.function(module, name)?;
        let known =
            m.functions.0.iter().find(|(_, f)| f.module == module && f.name == function.name);
        let known = known.map(|(&handle, _)| handle);
        give(out, known.unwrap_or_else(|| m.functions.add(function)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) -> u32 {
    entry("cuFuncSetAttribute", |m| {
        const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
        let known = attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES;
        require!(known, INVALID_VALUE, "attribute {attribute} is not simulated");
        let (bytes, most) = (value as u32, max_shared_bytes_on_request(SETTINGS.arch));
        require!(bytes <= most, INVALID_VALUE, "{value} bytes of shared memory, over {most}");
        m.functions.get(function, INVALID_HANDLE)?.max_shared_bytes = bytes;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    parameters: *const *const u8,
    extra: usize,
) -> u32 {
    entry("cuLaunchKernel", |m| {
        let stream = m.stream(stream)?;
        let module = m.functions.get(function, INVALID_HANDLE)?.module;
        let module = m.module(module)?;
        require!(extra == 0, NOT_SUPPORTED, "`extra` is not simulated");
        let function = m.functions.get(function, INVALID_HANDLE)?;
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        // SAFETY: the caller passes a pointer to each of the kernel's parameters.
        let launch =
            unsafe { Launch::new(module, function, grid, block, shared_bytes, parameters) }?;
        calls::count(&function.name);
        let work = Work::run(&format!("kernel {}", function.name), |access| launch.run(access));
        m.enqueue(stream, work);
        Ok(())
    })
}
