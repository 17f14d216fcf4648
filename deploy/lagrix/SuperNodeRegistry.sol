// SPDX-License-Identifier: MIT OR Apache-2.0
pragma solidity ^0.8.24;

/// The least that `admission.mode = "evm"` needs. One owner hands out places and marks violations,
/// where Lagrix has a lottery and proofs.
contract SuperNodeRegistry {
    enum State {
        None,
        Assigned,
        Active,
        Marked
    }

    address public owner;
    mapping(address => State) public stateOf;

    event OwnerChanged(address indexed owner);
    event PlaceAssigned(address indexed wallet);
    /// Nodes never read `nodeId`: they derive it from the wallet's key.
    event SuperNodeRegistered(address indexed wallet, bytes32 nodeId);
    event SuperNodeRemoved(address indexed wallet);
    event ViolationProven(address indexed wallet);

    error NotAllowed();
    error WrongState(State state);

    modifier onlyOwner() {
        if (msg.sender != owner) revert NotAllowed();
        _;
    }

    constructor() {
        owner = msg.sender;
    }

    function isActiveSuperNode(address wallet) external view returns (bool) {
        return stateOf[wallet] == State.Active;
    }

    function assignPlace(address wallet) external onlyOwner {
        move(wallet, State.None, State.Assigned);
        emit PlaceAssigned(wallet);
    }

    /// The wallet takes up its place.
    function registerSuperNode(bytes32 nodeId) external {
        move(msg.sender, State.Assigned, State.Active);
        emit SuperNodeRegistered(msg.sender, nodeId);
    }

    /// Frees a place without a mark. The wallet itself may do so too.
    function removeSuperNode(address wallet) external {
        if (msg.sender != owner && msg.sender != wallet) revert NotAllowed();
        move(wallet, stateOf[wallet] == State.Assigned ? State.Assigned : State.Active, State.None);
        emit SuperNodeRemoved(wallet);
    }

    /// Nothing undoes it.
    function proveViolation(address wallet) external onlyOwner {
        stateOf[wallet] = State.Marked;
        emit ViolationProven(wallet);
    }

    function setOwner(address next) external onlyOwner {
        owner = next;
        emit OwnerChanged(next);
    }

    function move(address wallet, State from, State to) private {
        if (stateOf[wallet] != from) revert WrongState(stateOf[wallet]);
        stateOf[wallet] = to;
    }
}
