//! Files put together from the formats' specifications, so that any field can lie.

pub fn safetensors(header: impl ToString, data: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn npy_with(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()
}

pub fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy_with(
        1,
        &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n"),
        data,
    )
}

#[cfg(feature = "npz")]
pub use archive::{Member, zip};

#[cfg(feature = "npz")]
mod archive {
    use std::io::Read;

    #[derive(Clone)]
    pub struct Member {
        pub name: &'static str,
        pub flags: u16,
        pub method: u16,
        pub packed: Vec<u8>,
        pub packed_bytes: u64,
        pub bytes: u64,
        pub checksum: u32,
        /// Where the directory says that it is, if not where it is.
        pub offset: Option<u64>,
    }

    impl Member {
        pub fn new(name: &'static str, deflated: bool, contents: &[u8]) -> Member {
            let (mut packed, mut checksum) = (Vec::new(), flate2::Crc::new());
            checksum.update(contents);
            if deflated {
                let mut encoder = flate2::read::DeflateEncoder::new(contents, Default::default());
                encoder.read_to_end(&mut packed).unwrap();
            } else {
                packed.extend(contents);
            }
            Member {
                name,
                flags: 0,
                method: if deflated { 8 } else { 0 },
                packed_bytes: packed.len() as u64,
                packed,
                bytes: contents.len() as u64,
                checksum: checksum.sum(),
                offset: None,
            }
        }
    }

    /// Little-endian fields, each a value and its width.
    fn fields(fields: &[(u64, usize)]) -> Vec<u8> {
        let bytes = |&(value, width): &(u64, usize)| value.to_le_bytes().into_iter().take(width);
        fields.iter().flat_map(bytes).collect()
    }

    /// Every size and offset is in a zip64 field.
    pub fn zip(members: &[Member]) -> Vec<u8> {
        const WIDE: (u64, usize) = (u64::MAX, 4);
        let (mut file, mut directory) = (Vec::new(), Vec::new());
        for member in members {
            let (name, offset) =
                (member.name.as_bytes(), member.offset.unwrap_or(file.len() as u64));
            let kind =
                fields(&[(45, 2), (member.flags.into(), 2), (member.method.into(), 2), (0, 4)]);
            let sizes = fields(&[(member.checksum.into(), 4), WIDE, WIDE, (name.len() as u64, 2)]);
            let wide = fields(&[(member.bytes, 8), (member.packed_bytes, 8)]);
            let local = [b"PK\x03\x04", &kind[..], &sizes, &[20, 0], name, &[1, 0, 16, 0], &wide];
            file.extend(local.concat().iter().chain(&member.packed));
            let rest = fields(&[(28, 2), (0, 6), (0, 4), WIDE]);
            let record =
                [b"PK\x01\x02\x2d\0", &kind[..], &sizes, &rest, name, &[1, 0, 24, 0], &wide];
            directory.extend(record.concat().iter().chain(&offset.to_le_bytes()));
        }
        let [count, size, start] = [members.len(), directory.len(), file.len()].map(|n| n as u64);
        let end64 =
            [(44, 8), (45, 2), (45, 2), (0, 8), (count, 8), (count, 8), (size, 8), (start, 8)];
        let locator = [(0, 4), (start + size, 8), (1, 4)];
        let end = [(0, 4), WIDE, WIDE, WIDE, (0, 2)];
        let [end64, locator, end] = [&end64[..], &locator, &end].map(fields);
        [&file[..], &directory, b"PK\x06\x06", &end64, b"PK\x06\x07", &locator, b"PK\x05\x06", &end]
            .concat()
    }
}
