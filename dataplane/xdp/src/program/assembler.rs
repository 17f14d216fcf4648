//! Just enough of an eBPF assembler (RFC 9669) to write the redirect program with labels.

use std::os::fd::RawFd;

use crate::sys::bpf::Instruction;

// Instruction classes.
const LD: u8 = 0x00;
const LDX: u8 = 0x01;
const ALU: u8 = 0x04;
const JMP: u8 = 0x05;
const JMP32: u8 = 0x06;
const ALU64: u8 = 0x07;

// Operations and their modifiers.
const ADD: u8 = 0x00;
const AND: u8 = 0x50;
const MOV: u8 = 0xb0;
const TO_BIG_ENDIAN: u8 = 0xd8;
const CALL: u8 = 0x80;
const EXIT: u8 = 0x90;
const FROM_REGISTER: u8 = 0x08;
const FROM_MEMORY: u8 = 0x60;
const DOUBLE_WORD: u8 = 0x18;

/// In the source field of a wide load, it has the kernel replace a descriptor by its map.
const PSEUDO_MAP_FD: Register = Register(1);
const UNUSED: Register = Register(0);

#[derive(Clone, Copy)]
pub(super) struct Register(pub u8);

#[derive(Clone, Copy)]
pub(super) struct Label(usize);

#[derive(Clone, Copy)]
pub(super) enum Width {
    U32 = 0x00,
    U16 = 0x08,
    U8 = 0x10,
}

/// Unsigned comparisons.
#[derive(Clone, Copy)]
pub(super) enum Condition {
    Equal = 0x10,
    Above = 0x20,
    AtLeast = 0x30,
    SharesBits = 0x40,
    NotEqual = 0x50,
    Below = 0xa0,
}

#[derive(Default)]
pub(super) struct Assembler {
    code: Vec<Instruction>,
    label_positions: Vec<Option<usize>>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    pub(super) fn label(&mut self) -> Label {
        self.label_positions.push(None);
        Label(self.label_positions.len() - 1)
    }

    pub(super) fn place(&mut self, label: Label) {
        self.label_positions[label.0] = Some(self.code.len());
    }

    pub(super) fn set(&mut self, target: Register, value: i32) {
        self.push(ALU64 | MOV, target, UNUSED, 0, value);
    }

    pub(super) fn set_to_map(&mut self, target: Register, map: RawFd) {
        self.push(LD | DOUBLE_WORD, target, PSEUDO_MAP_FD, 0, map);
        // The upper half of the 64-bit immediate.
        self.push(0, UNUSED, UNUSED, 0, 0);
    }

    pub(super) fn copy(&mut self, target: Register, source: Register) {
        self.push(ALU64 | MOV | FROM_REGISTER, target, source, 0, 0);
    }

    pub(super) fn add(&mut self, target: Register, bytes: usize) {
        self.push(ALU64 | ADD, target, UNUSED, 0, bytes as i32);
    }

    pub(super) fn mask(&mut self, target: Register, bits: i32) {
        self.push(ALU64 | AND, target, UNUSED, 0, bits);
    }

    pub(super) fn load(&mut self, width: Width, target: Register, base: Register, offset: usize) {
        self.push(LDX | FROM_MEMORY | width as u8, target, base, offset as i16, 0);
    }

    /// Loads a big-endian 16-bit field as a number.
    pub(super) fn load_word(&mut self, target: Register, base: Register, offset: usize) {
        self.load(Width::U16, target, base, offset);
        self.push(ALU | TO_BIG_ENDIAN, target, UNUSED, 0, 16);
    }

    pub(super) fn jump(&mut self, to: Label) {
        self.jumps.push((self.code.len(), to));
        self.push(JMP, UNUSED, UNUSED, 0, 0);
    }

    /// Compares 32 bits, so that a value with its top bit set is not sign-extended.
    pub(super) fn jump_if(
        &mut self,
        left: Register,
        is: Condition,
        right: impl Into<u32>,
        to: Label,
    ) {
        self.jumps.push((self.code.len(), to));
        self.push(JMP32 | is as u8, left, UNUSED, 0, right.into().cast_signed());
    }

    pub(super) fn jump_if_pointer(
        &mut self,
        left: Register,
        is: Condition,
        right: Register,
        to: Label,
    ) {
        self.jumps.push((self.code.len(), to));
        self.push(JMP | is as u8 | FROM_REGISTER, left, right, 0, 0);
    }

    pub(super) fn call(&mut self, helper: i32) {
        self.push(JMP | CALL, UNUSED, UNUSED, 0, helper);
    }

    pub(super) fn exit(&mut self) {
        self.push(JMP | EXIT, UNUSED, UNUSED, 0, 0);
    }

    /// Resolves the jumps. Panics on a label that is unplaced or out of reach.
    pub(super) fn finish(mut self) -> Vec<Instruction> {
        for (position, label) in self.jumps {
            let target = self.label_positions[label.0].expect("every label is placed");
            let distance = target as isize - (position as isize + 1);
            self.code[position].offset = distance.try_into().expect("the program is short");
        }
        self.code
    }

    fn push(
        &mut self,
        opcode: u8,
        target: Register,
        source: Register,
        offset: i16,
        immediate: i32,
    ) {
        let registers = if cfg!(target_endian = "little") {
            source.0 << 4 | target.0
        } else {
            target.0 << 4 | source.0
        };
        self.code.push(Instruction { opcode, registers, offset, immediate });
    }
}
