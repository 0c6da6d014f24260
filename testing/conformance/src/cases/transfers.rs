//! What crosses between memory spaces arrives whole, is asked for, and is counted.

use tensor_core::ErrorKind::WrongDevice;
use tensor_core::{Device, Result, Tensor, View, ViewMut};
use tensor_fill::{arange, fill, full};
use tensor_testkit::fails;

use crate::compare::{assert_same, traffic};
use crate::target::{Target, host};

cases! {
    Nothing => [
        bytes_come_back_as_they_went,
        a_source_is_free_once_its_upload_returns,
        a_download_waits_for_the_ops_before_it,
        two_devices_exchange_data,
    ];
    SecondCard => [two_cards_exchange_data];
    OwnMemory => [
        strided_data_crosses_in_one_transfer_that_both_sides_count,
        constructors_upload_once_and_copies_stay_on_the_device,
        element_access_and_printing_transfer_only_what_they_need,
        nothing_else_crosses_by_itself,
    ];
}

const MIB: usize = 1 << 20;
/// Around the least transfer that CUDA stages in pinned memory, one buffer of that, and past both.
const SIZES: [usize; 7] = [0, 1, 4099, MIB - 1, MIB, 4 * MIB, 9 * MIB + 13];

/// Bytes with no short period, so that a piece in the wrong place shows.
pub fn noise(len: usize, salt: u32) -> Vec<u8> {
    let hash = |i: u32| (i.wrapping_add(salt).wrapping_mul(0x9e37_79b1) >> 24) as u8;
    (0..len as u32).map(hash).collect()
}

fn bytes_come_back_as_they_went(target: Target) -> Result<()> {
    let device = target.open()?;
    for len in SIZES {
        let data = noise(len, 1);
        let mut there = full(&device, [len + 4], 7u8)?;
        View::from_slice([len], &data)?.transfer_into(there.view_mut().slice(0, 1..=len)?)?;
        let mut back = vec![9; len + 6];
        there.transfer_into(ViewMut::from_slice([len + 4], &mut back[1..len + 5])?)?;
        assert_same(&back, &[&[9, 7], &data[..], &[7, 7, 7, 9]].concat(), "a round trip");
    }
    Ok(())
}

fn a_source_is_free_once_its_upload_returns(target: Target) -> Result<()> {
    let device = target.open()?;
    for len in [4099, MIB + 1, 9 * MIB + 13] {
        let wanted = [1, 2].map(|salt| noise(len, salt));
        let mut source = wanted[0].clone();
        let first = Tensor::from_slice(&device, [len], &source)?;
        source.copy_from_slice(&wanted[1]);
        let second = Tensor::from_slice(&device, [len], &source)?;
        source.fill(0);
        std::hint::black_box(&mut source);
        assert_same(&second.to_vec()?, &wanted[1], "the second upload");
        assert_same(&first.to_vec()?, &wanted[0], "the first upload");
    }
    Ok(())
}

fn a_download_waits_for_the_ops_before_it(target: Target) -> Result<()> {
    let device = target.open()?;
    for len in [3, 9 * MIB / 4 + 1] {
        let mut there = full(&device, [len], 0u32)?;
        for value in [0x0102_0304, 0x0506_0708] {
            fill(&mut there, value)?;
            assert_same(&there.to_vec()?, &vec![value; len], "a download after a fill");
        }
    }
    Ok(())
}

pub fn two_devices_exchange_data(target: Target) -> Result<()> {
    exchange(&target.open()?, &target.open()?)
}

fn two_cards_exchange_data(target: Target) -> Result<()> {
    let cards = [target.open()?, target.neighbour().expect("the case needs it").open()?];
    exchange(&cards[0], &cards[1])?;
    exchange(&cards[1], &cards[0])
}

/// Each side is waited for first in turn, since that is when a lazy queue runs its work.
fn exchange(from: &Device, to: &Device) -> Result<()> {
    for len in [5, MIB / 4 + 1] {
        let counting = Vec::from_iter(0..len as u32);
        let source = || arange::<u32>(from, 0, len as i64, 1);
        let before = [from, to].map(traffic);

        let mut kept = source()?;
        let mut arrived = full(to, [len], 1)?;
        kept.transfer_into(&mut arrived)?;
        if !from.shares_memory_with(to) {
            assert_eq!(traffic(from)[2..], [before[0][2] + 1, before[0][3] + 4 * len as u64]);
            assert_eq!(traffic(to)[..2], [before[1][0] + 1, before[1][1] + 4 * len as u64]);
        }
        assert_same(&arrived.to_vec()?, &counting, "a source that was still being written");

        let arrived = kept.to_device(to)?;
        fill(&mut kept, 0)?;
        from.synchronize()?;
        assert_same(&arrived.to_vec()?, &counting, "a source that is overwritten");

        let arrived = source()?.to_device(to)?;
        let _in_its_place = full(from, [len], 0u32)?;
        from.trim();
        assert_same(&arrived.to_vec()?, &counting, "a source that is dropped");
    }
    Ok(())
}

fn strided_data_crosses_in_one_transfer_that_both_sides_count(target: Target) -> Result<()> {
    let (host, first, second) = (host(), target.open()?, target.open()?);
    let mut a = Tensor::from_iter(&host, [2, 3], 0..6)?;
    let b = a.t().to_device(&first)?;
    let c = b.flip(0)?.to_device(&second)?;
    c.transfer_into(a.view_mut().t())?;
    assert_eq!(a.to_vec()?, [2, 1, 0, 5, 4, 3]);
    for device in [&host, &first, &second] {
        assert_eq!((traffic(device), device.stats().live_bytes), ([1, 24, 1, 24], 24));
    }
    Ok(())
}

fn constructors_upload_once_and_copies_stay_on_the_device(target: Target) -> Result<()> {
    let device = target.open()?;
    let a = Tensor::from_vec(&device, [2, 2], vec![0, 1, 2, 3])?;
    let b = Tensor::from_fn(&device, [2, 2], |i| (i[0] + 2 * i[1]) as i64)?;
    let converted = a.clone().t().convert::<i64>()?;
    assert_eq!(traffic(&device), [2, 48, 0, 0]);
    assert_eq!(converted, b);
    assert_eq!(traffic(&device), [2, 48, 2, 64]);
    Ok(())
}

fn element_access_and_printing_transfer_only_what_they_need(target: Target) -> Result<()> {
    let device = target.open()?;
    let mut a = Tensor::from_iter(&device, [2000], 0..2000)?;
    a.set([1], -7)?;
    assert_eq!(a.get([1999])?, 1999);
    assert_eq!(a.to_string(), "[   0,   -7,    2, ..., 1997, 1998, 1999]");
    assert_eq!(traffic(&device), [2, 8004, 3, 28]);
    Ok(())
}

fn nothing_else_crosses_by_itself(target: Target) -> Result<()> {
    let (host, device) = (host(), target.open()?);
    let mut a = Tensor::from_slice(&device, [2], &[1, 2])?;
    let away = |op| format!("{op}: the elements are on {device}, not on the host");
    fails(a.as_slice(), WrongDevice, &away("as_slice"));
    fails(a.as_mut_slice(), WrongDevice, &away("as_mut_slice"));
    fails(a.iter(), WrongDevice, &away("iter"));
    fails(a.iter_mut(), WrongDevice, &away("iter_mut"));
    let message = &format!("on: runs on cpu, but the view is on another device, {device}");
    fails(a.view().on(&host), WrongDevice, message);
    let message = &format!("copy: runs on {device}, but the source is on another device, cpu");
    fails(View::from_slice([2], &[3, 4])?.copy_into(&mut a), WrongDevice, message);
    assert_eq!(traffic(&device), [1, 8, 0, 0]);
    Ok(())
}
